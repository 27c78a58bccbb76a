package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

var secretSeeds = flag.Uint64("secrets.seeds", 6, "how many seeds TestPlantedSecretsAreShownNowhere tries")

func jsonText(text string) string {
	data, _ := json.Marshal(text)
	return string(data)
}

// hidingPlaces are the ways to give an entry a secret.
var hidingPlaces = []func(e *cm.ServerEntry, secret string){
	func(e *cm.ServerEntry, secret string) {
		if e.URL != "" {
			e.Headers = map[string]string{"Authorization": "Bearer " + secret}
		} else {
			e.Env["API_KEY"] = secret
		}
	},
	func(e *cm.ServerEntry, secret string) {
		if e.URL != "" {
			e.URL += "?key=" + url.QueryEscape(secret)
		} else {
			e.Env["DATABASE_URL"] = "postgres://" + url.UserPassword("app", secret).String() + "@db/main"
		}
	},
	func(e *cm.ServerEntry, secret string) {
		e.Identity = func(context.Context) (cm.Identity, error) {
			return cm.Identity{Key: "ada", Headers: map[string]string{"X-Token": secret}, Env: map[string]string{"TOKEN": secret}}, nil
		}
	},
}

// echoes are the ways in which a server can repeat a text when it gets a request.
var echoes = map[string]func(t *testing.T, r *rand.Rand, method, text string) cm.ServerEntry{
	"an error's message": replyOnAnyCarrier(func(m *ts.Message, text string) {
		m.Fail(`{"code":-32000,"message":` + jsonText(text) + `}`)
	}),
	"an error's data": replyOnAnyCarrier(func(m *ts.Message, text string) {
		m.Fail(`{"code":-32000,"message":"no","data":{"seen":[` + jsonText(text) + `]}}`)
	}),
	"an error that is a string": replyOnAnyCarrier(func(m *ts.Message, text string) { m.Fail(jsonText(text)) }),
	"a result that is a string": replyOnAnyCarrier(func(m *ts.Message, text string) { m.Result(jsonText(text)) }),
	"noise":                     replyOnAnyCarrier(func(m *ts.Message, text string) { m.Send(text) }),
	"a log message": replyOnAnyCarrier(func(m *ts.Message, text string) {
		m.Send(`{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"error","data":` + jsonText(text) + `}}`)
	}),
	"a dying child's stderr": func(_ *testing.T, _ *rand.Rand, _, text string) cm.ServerEntry {
		return childEntry(ts.Child{FailStart: text})
	},
	"a silent child's stderr": func(_ *testing.T, _ *rand.Rand, _, text string) cm.ServerEntry {
		return childEntry(ts.Child{NeverAnswer: text})
	},
	"an HTTP body": func(t *testing.T, r *rand.Rand, method, text string) cm.ServerEntry {
		w, status := newWeb(t, ""), []int{200, 400, 401, 404, 500, 503}[r.IntN(6)]
		w.Script(func(v *ts.Visit) {
			if v.Method == method {
				v.Reply(status, "text/html", "<p>"+text)
			} else {
				v.Pass()
			}
		})
		return w.entry
	},
}

func replyOnAnyCarrier(reply func(m *ts.Message, text string)) func(*testing.T, *rand.Rand, string, string) cm.ServerEntry {
	return func(t *testing.T, r *rand.Rand, method, text string) cm.ServerEntry {
		return allCarriers[r.IntN(len(allCarriers))].entry(t, onMethod(method, func(m *ts.Message) { reply(m, text) }))
	}
}

func TestPlantedSecretsAreShownNowhere(t *testing.T) {
	t.Parallel()
	for seed := range *secretSeeds {
		eachAtOnce(t, echoes, func(t *testing.T, echo func(*testing.T, *rand.Rand, string, string) cm.ServerEntry) {
			name := t.Name()[strings.LastIndex(t.Name(), "/"):]
			r := rand.New(rand.NewPCG(seed, uint64(len(name))))
			front, back := fmt.Sprintf("x%08x", r.Uint32()), fmt.Sprintf("y%08x", r.Uint32())
			secret := front + []string{"", "/+=", `"`, `\`, "<&>", "é", " "}[r.IntN(7)] + back
			spelled := []string{secret, jsonText(secret), url.QueryEscape(secret), strings.ReplaceAll(jsonText(secret), "/", `\/`)}[r.IntN(4)]
			padding := strings.Repeat("so ", []int{0, 60, 165, 2720}[r.IntN(4)]+r.IntN(8)) // near where quotes are cut
			entry := echo(t, r, []string{"initialize", "tools/call"}[r.IntN(2)], padding+"refused "+spelled+" as wrong")
			hidingPlaces[r.IntN(len(hidingPlaces))](&entry, secret)

			var log logBook
			m := newManager(t, cm.Options{Logger: log.wireLogger(), OnStateChange: func(s cm.Status) { fmt.Fprintf(&log, "%+v\n", s) }}, entry)
			err := callErr(t.Context(), m, "echo", ts.Args{}, cm.WithTimeout(150*time.Millisecond))
			require.Error(t, err)
			failure, rpcErr := new(cm.Error), new(jsonrpc.Error)
			if errors.As(err, &failure) {
				fmt.Fprintln(&log, failure.Summary(), failure.Stderr, failure.Err)
			}
			errors.As(err, &rpcErr)
			fmt.Fprintf(&log, "%v %s %s %+v %v\n", err, rpcErr.Message, rpcErr.Data, m.Status(), entry)
			require.NoError(t, m.Close())

			for line := range strings.Lines(log.String()) {
				assert.False(t, strings.Contains(line, front) || strings.Contains(line, back), "seed %d: %s", seed, strings.ReplaceAll(line, "so ", ""))
			}
		})
	}
}

func TestHiddenValueIsNamed(t *testing.T) {
	t.Parallel()
	const address = "postgres://app:hunter2@db/main"
	for _, entry := range []cm.ServerEntry{
		childEntry(ts.Child{FailStart: "cannot reach " + address}),
		onStdio.entry(t, onMethod("initialize", func(m *ts.Message) { m.Fail(`{"code":1,"message":"cannot reach ` + address + `"}`) })),
	} {
		entry.Env["DATABASE_URL"] = address
		m := serve(t, entry)
		requireClass(t, callErr(t.Context(), m, "echo", ts.Args{}), cm.ErrUnavailable, "cannot reach [redacted DATABASE_URL]")
		assert.ErrorContains(t, m.Status()[0].LastError, "cannot reach [redacted DATABASE_URL]")
	}
}
