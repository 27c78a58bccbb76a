package secret_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/secret"
)

func TestHeaderValuesAreHiddenWithOrWithoutTheirScheme(t *testing.T) {
	h := http.Header{"Authorization": {"Bearer token"}, "Key": {"token-and-more"}, "Version": {"2"}, "Accept": {"text/plain"}}
	assert.Equal(t, "[redacted Authorization], [redacted Authorization], [redacted Key], HTTP/2 text/plain",
		secret.InHeader(h, secret.Shortest).Hide("Bearer token, token, token-and-more, HTTP/2 text/plain"))
}

func TestCredentialsInAURLAreHidden(t *testing.T) {
	u, err := url.Parse("https://user:pass%20word@example.com/mcp?key=one%2Btwo&v=1#part")
	require.NoError(t, err)
	assert.Equal(t, "https://example.com/mcp", secret.SafeURL(u))
	assert.Equal(t, "https://[redacted password]@example.com/mcp?[redacted query]#part", secret.InURL(u).Hide(u.String()))
	assert.Equal(t, "[redacted password] and [redacted key]", secret.InURL(u).Hide("pass word and one+two"))
}

func TestValuesAreHiddenInEveryFormThatAServerRepeats(t *testing.T) {
	list := secret.InEnv(map[string]string{
		"DB": "postgres://app:hunter2@db/main", "PEM": "first line\nsecond line", "ODD": `a"b\c&d`, "JWT": "head.body.signature",
		"LEFT": "abcdefgh", "RIGHT": "efghijkl", "DEBUG": "true",
	}, secret.ShortestInEntry)
	for text, want := range map[string]string{
		"cannot open postgres://app:hunter2@db/main": "cannot open [redacted DB]",
		"wrong password hunter2, true":               "wrong password [redacted DB], true",
		"line 2: second line":                        "line 2: [redacted PEM]",
		`"a\"b\\c&d" or a%22b%5Cc%26d`:               `"[redacted ODD]" or [redacted ODD]`,
		"cut at head.bo... or head.body...":          "cut at [redacted JWT]... or [redacted JWT]...",
		"head.bo is no secret, nor is head":          "head.bo is no secret, nor is head",
		"abcdefghijkl":                               "[redacted LEFT][redacted RIGHT]",
	} {
		assert.Equal(t, want, list.Hide(text))
	}
	assert.Equal(t, "[redacted JWT]!", list.HideInEnd("see head.body.signature!", 6))
	assert.JSONEq(t, `{"url":["[redacted DB]",1]}`, list.Hide(`{"url":["hunt\u0065r2",1]}`))
}

func TestValueIsHiddenHoweverItIsEscapedAndWhereverItIsCut(t *testing.T) {
	list := secret.Named("KEY", "k3y/é😀+z=", secret.Shortest)
	for _, spelling := range []string{
		`k3y\/é😀+z=`, `k3y\\\/é😀+z=`, `k3y/\u00e9\ud83d\ude00\u002Bz\u003d`, `\u006b3y/\\u00E9\\ud83d\\ude00+z=`, `k3y%2f%c3%a9%f0%9f%98%80%2bz%3d`,
	} {
		assert.Equal(t, `"[redacted KEY] and`, list.Hide(`"`+spelling+" and"), spelling)
		for cut := strings.IndexAny(spelling, "/f") + 1; cut < len(spelling); cut++ {
			assert.NotContains(t, list.Hide(spelling[:cut]+"..."), "3y", spelling[:cut])
		}
	}
}

func TestHiddenErrorMatchesItsCauseAndCannotRevealIt(t *testing.T) {
	var set secret.Set
	set.Add(secret.Named("KEY", "hunter2", secret.Shortest))
	assert.Same(t, io.EOF, set.HideInFault(io.EOF, nil))

	err := fault.Of(set.HideInFault(fmt.Errorf("sending hunter2: %w", io.EOF), nil)).Err
	assert.EqualError(t, err, "sending [redacted KEY]: EOF")
	assert.ErrorIs(t, err, io.EOF)
	assert.NoError(t, errors.Unwrap(err))
	assert.NotContains(t, fmt.Sprintf("%+v %#v", err, err), "hunter2")
}

func TestOnlyTheAddressOfASignInPageKeepsItsSecret(t *testing.T) {
	var set secret.Set
	set.Remember(http.Header{"Key": {"hunter2"}})
	for code, want := range map[int64]string{
		mcp.CodeURLElicitationRequired: `{"url":"/?s=hunter2","why":"[redacted Key]"}`,
		jsonrpc.CodeInternalError:      `{"url":"/?s=[redacted Key]","why":"[redacted Key]"}`,
	} {
		sent := &jsonrpc.Error{Code: code, Message: "no", Data: []byte(`{"url":"/?s=hunter2","why":"hunter2"}`)}
		var got *jsonrpc.Error
		require.ErrorAs(t, set.HideInFault(fmt.Errorf("calling: %w", sent), nil), &got)
		assert.JSONEq(t, want, string(got.Data))
	}
}

func FuzzHide(f *testing.F) {
	f.Add("before", "hunter2", "after")
	f.Add(`"\`, "<a>\n\u2028é\"", "...")
	f.Fuzz(func(t *testing.T, before, value, after string) {
		value = "§§" + strings.ToValidUTF8(value, "") + "§"
		data, err := json.Marshal(map[string]string{"url": before + value + after})
		require.NoError(t, err)
		var got map[string]string
		require.NoError(t, json.Unmarshal([]byte(secret.Named("KEY", value, secret.Shortest).Hide(string(data))), &got))
		for _, text := range got {
			assert.NotContains(t, text, value)
		}
	})
}
