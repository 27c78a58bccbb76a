package httpx

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strings"
)

// Redact returns u without its user information, query and fragment.
func Redact(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

func secretsOf(cfg Config) []string {
	secrets := querySecrets(cfg.URL)
	if user := cfg.URL.User; user != nil {
		password, _ := user.Password()
		secrets = append(secrets, user.String(), password)
	}
	for _, value := range cfg.Headers {
		_, credentials, _ := strings.Cut(value, " ") // as in "Bearer ..."
		secrets = append(secrets, value, credentials)
	}
	return secrets
}

func querySecrets(u *url.URL) []string {
	secrets := []string{u.RawQuery}
	for _, values := range u.Query() {
		secrets = append(secrets, values...)
	}
	return secrets
}

// scrub removes secrets from an error that someone else's code has worded, such
// as a RoundTripper or an OAuth handler that quotes the URL.
func (c *Client) scrub(err error, req Request) error {
	secrets := slices.Concat(c.secrets, querySecrets(req.URL), req.Header.Values(SessionHeader))
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	text := err.Error()
	for _, secret := range secrets {
		if len(secret) >= 4 { // a shorter one would match by chance
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	if text == err.Error() {
		return err
	}
	return &scrubbed{text: text, matches: func(target error) bool { return errors.Is(err, target) }}
}

// A scrubbed error still matches its cause, but does not give it away.
type scrubbed struct {
	text    string
	matches func(error) bool
}

func (e *scrubbed) Error() string        { return e.text }
func (e *scrubbed) Is(target error) bool { return e.matches(target) }
