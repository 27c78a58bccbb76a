package e2e

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

// These tests are about what happens around a task, on a server that behaves.

// A taskWeb is an HTTP server with the tool "work" of [ts.Tasks], under synctest.
type taskWeb struct {
	web
	tasks *ts.Tasks
}

func eachFormOfTask(t *testing.T, test func(*testing.T, taskWeb)) {
	t.Parallel()
	for _, version := range []string{initializeVersion, statelessVersion} {
		t.Run(version, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newTaskWeb(t, version)) })
		})
	}
}

func newTaskWeb(t *testing.T, version string) taskWeb {
	t.Cleanup(func() { time.Sleep(time.Hour) }) // for the server's timers
	j := ts.NewJournal(t)
	server, tasks := ts.New(j, nil), &ts.Tasks{Journal: j, PaceMs: 5000}
	endSessions(t, server)
	site := ts.NewMemorySite(t, func() http.Handler {
		return tasks.Before(ts.Handler(server, &mcp.StreamableHTTPOptions{Stateless: version == statelessVersion}))
	})
	return taskWeb{web{site, cm.ServerEntry{Name: "s", URL: site.URL, HTTPClient: site.Client(), ProtocolVersion: version}, j}, tasks}
}

// startWork calls the tool "work" aside, and returns once that has had time to start.
func startWork(ctx context.Context, m *cm.Manager, d time.Duration, opts ...cm.CallOption) <-chan error {
	defer time.Sleep(time.Second)
	return aside(func() error {
		got, err := cm.Bind[ts.Args, int](m, "s", "work", opts...)(ctx, ts.Args{N: 7, Text: d.String()})
		if err == nil && got != 7 {
			return fmt.Errorf("the answer is %d", got)
		}
		return err
	})
}

func TestTaskOfAnHourOutlivesWhatHappensMeanwhile(t *testing.T) {
	eachFormOfTask(t, func(t *testing.T, w taskWeb) {
		token := func() string { return fmt.Sprint("ada/", time.Now().Unix()/300) }
		var requests atomic.Int64
		w.Script(func(v *ts.Visit) {
			switch n := requests.Add(1); {
			case bearerTokenOf(v.Request) != token():
				v.WriteHeader(http.StatusUnauthorized)
			case v.Params.TaskID != "" && n%7 == 0:
				v.Drop()
			case v.Params.TaskID != "" && n%31 == 0:
				v.Hang()
			default:
				v.Pass()
			}
		})
		w.entry.Identity = func(context.Context) (cm.Identity, error) {
			return cm.Identity{Key: "ada", Headers: map[string]string{"Authorization": "Bearer " + token()}}, nil
		}
		w.entry.Policy.IdleTimeout = time.Second
		m := serve(t, w.entry)
		start, done := time.Now(), startWork(t.Context(), m, time.Hour)

		time.Sleep(10 * time.Minute)
		w.Stop()
		time.Sleep(30 * time.Second)
		w.Start()
		time.Sleep(10 * time.Minute)
		assert.EqualValues(t, 1, m.Status()[0].Connects, "the session was closed as idle")

		w.entry.Policy.MaxInFlight = 3
		require.NoError(t, m.Register(w.entry))
		time.Sleep(10 * time.Minute)
		w.Forget() // the sessions, and not the tasks

		require.NoError(t, <-done)
		assert.WithinDuration(t, start.Add(time.Hour), time.Now(), time.Minute)
		assert.Equal(t, 1, w.j.Count("ran"))
		assert.Less(t, w.j.Count("tasks/get"), 3600/5+60, "the server's pace is one poll in 5 s")
	})
}

func TestTaskIsOneCall(t *testing.T) {
	eachFormOfTask(t, func(t *testing.T, w taskWeb) {
		var seen atomic.Int64
		count := func(next cm.Invoker) cm.Invoker {
			return func(ctx context.Context, req *cm.Request) (mcp.Result, error) {
				seen.Add(1)
				return next(ctx, req)
			}
		}
		w.entry.Policy.MaxInFlight = 1
		m := newManager(t, cm.Options{Interceptors: []cm.Interceptor{count}}, w.entry)
		done := startWork(t.Context(), m, 10*time.Minute)
		time.Sleep(time.Minute)
		requireClass(t, echoWithin(t.Context(), m, time.Minute), cm.ErrUnavailable, "MaxInFlight")
		status := m.Status()[0]
		assert.Equal(t, [3]int{1, 2, 2}, [3]int{status.InFlight, int(status.Calls), int(seen.Load())})

		require.NoError(t, m.Shutdown(t.Context()))
		require.NoError(t, <-done)
	})
}

func TestSessionOfATaskIsNotEvicted(t *testing.T) {
	eachFormOfTask(t, func(t *testing.T, w taskWeb) {
		w.entry.Identity, w.entry.Policy.MaxIdentities = notebookIdentity, 1
		m := serve(t, w.entry)
		done := startWork(asUser(t, 1), m, 10*time.Minute)
		requireClass(t, echoWithin(asUser(t, 2), m, time.Minute), cm.ErrUnavailable, "MaxIdentities")
		require.NoError(t, <-done)
	})
}

func TestTaskIsCancelledWhenItsCallEnds(t *testing.T) {
	for name, end := range map[string]func(*cm.Manager, context.CancelFunc){
		"cancelled": func(_ *cm.Manager, cancel context.CancelFunc) { cancel() },
		"deadline":  func(*cm.Manager, context.CancelFunc) {},
		"closed":    func(m *cm.Manager, _ context.CancelFunc) { _ = m.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			eachFormOfTask(t, func(t *testing.T, w taskWeb) {
				m := serve(t, w.entry)
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
				defer cancel()
				done := startWork(ctx, m, time.Hour, cm.Idempotent())
				end(m, cancel)
				requireClass(t, <-done, cm.ErrOutcomeUnknown, `task "task-7"`, "had not finished")
				synctest.Wait()
				assert.Equal(t, [2]int{1, 1}, [2]int{w.j.Count("ran"), w.j.Count("tasks/cancel")})
			})
		})
	}
}

func TestTaskThatARestartLosesIsNotStartedAgain(t *testing.T) {
	eachFormOfTask(t, func(t *testing.T, w taskWeb) {
		done := startWork(t.Context(), serve(t, w.entry), time.Hour, cm.Idempotent())
		w.Forget()
		w.tasks.Forget()
		requireClass(t, <-done, cm.ErrOutcomeUnknown, "forgotten", "no such task")
		synctest.Wait()
		assert.Equal(t, [2]int{1, 0}, [2]int{w.j.Count("ran"), w.j.Count("tasks/cancel")})
	})
}

func TestOutageDuringATaskIsWaitedOutUntilTheCallsLimit(t *testing.T) {
	eachFormOfTask(t, func(t *testing.T, w taskWeb) {
		m := serve(t, w.entry)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		start, patient, hasty := time.Now(), startWork(ctx, m, time.Minute), startWork(t.Context(), m, time.Minute)
		w.Script(func(v *ts.Visit) { v.WriteHeader(http.StatusServiceUnavailable) })

		err := <-hasty
		requireClass(t, err, cm.ErrOutcomeUnknown, "CallTimeout", "503")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.WithinDuration(t, start.Add(time.Minute), time.Now(), 2*time.Second)

		time.Sleep(30 * time.Minute)
		w.Script((*ts.Visit).Pass)
		require.NoError(t, <-patient)
	})
}

func TestAsTaskAsksASessionlessServerForTheExtension(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := newTaskWeb(t, statelessVersion)
		w.entry.ProtocolVersion, w.tasks.Only = "", statelessVersion
		m := serve(t, w.entry)
		requireWorks(t, m)
		require.NoError(t, <-startWork(t.Context(), m, time.Minute, cm.AsTask()))
		assert.Zero(t, w.j.Count("tasks/result"), "only the older form has that method")
	})
}

func TestAsTaskKeepsASessionThatOffersTasks(t *testing.T) {
	for _, isConnected := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			w := newTaskWeb(t, statelessVersion)
			w.entry.ProtocolVersion, w.tasks.Only = "", initializeVersion
			m := serve(t, w.entry)
			if isConnected {
				requireWorks(t, m)
			}
			require.NoError(t, <-startWork(t.Context(), m, time.Minute, cm.AsTask()))
			require.NoError(t, <-startWork(t.Context(), m, time.Minute))
			assert.Equal(t, 1, w.j.Count("connect"))
		})
	}
}

func TestFailureOfAsTaskOnTheWrongProtocolNamesTheRemedy(t *testing.T) {
	eachFormOfTask(t, func(t *testing.T, w taskWeb) {
		w.tasks.Only = map[string]string{initializeVersion: statelessVersion, statelessVersion: initializeVersion}[w.entry.ProtocolVersion]
		m := serve(t, w.entry)
		requireClass(t, <-startWork(t.Context(), m, time.Minute, cm.AsTask()), nil, "on "+w.tasks.Only+", set the entry's ProtocolVersion")
		assert.ErrorContains(t, callErr(t.Context(), m, "fail", ts.Args{Text: "this needs a task"}, cm.AsTask()), "ProtocolVersion")
		assert.EqualError(t, callErr(t.Context(), m, "fail", ts.Args{Text: "no such paper"}, cm.AsTask()), "no such paper")
	})
}

func TestSDKsOwnHTTPTransportIsGivenNoTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newTaskWeb(t, statelessVersion)
		m := serve(t, cm.ServerEntry{Name: "s", ProtocolVersion: statelessVersion, Dial: func(context.Context) (mcp.Transport, error) {
			return &mcp.StreamableClientTransport{Endpoint: w.URL, HTTPClient: w.Client()}, nil
		}})
		_, err := m.CallTool(t.Context(), "s", "work", ts.Args{})
		assert.ErrorContains(t, err, "must be called as a task")
	})
}

func TestTasksOfAllTheIdentitiesOutliveOneRestartAfterAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const users = 4
		w := newTaskWeb(t, initializeVersion)
		w.entry.Identity, w.entry.Policy.MaxIdentities = notebookIdentity, users
		m := serve(t, w.entry)
		for n := 1; n <= 3; n++ {
			time.AfterFunc(time.Duration(n)*time.Minute, w.Forget)
		}
		concurrently(2*users, func(n int) {
			got, err := call(asUser(t, n%users), m, "work", ts.Args{N: int64(n), Text: "5m"})
			assert.NoError(t, err)
			assert.Equal(t, fmt.Sprint(n), got)
		})
		assert.Equal(t, 2*users, w.j.Count("ran"))
	})
}

func TestCancellationOfATaskGetsThroughWhatItsPollsWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newTaskWeb(t, initializeVersion)
		var token atomic.Value
		token.Store("ann/1")
		w.entry.Identity = func(ctx context.Context) (cm.Identity, error) {
			return notebookIdentity(withNotebookToken(ctx, token.Load().(string)))
		}
		ctx, cancel := context.WithCancel(t.Context())
		done := startWork(ctx, serve(t, w.entry), time.Hour)

		token.Store("ann/2")
		w.Forget()
		w.Script(func(v *ts.Visit) {
			switch w.j.Write("request"); {
			case bearerTokenOf(v.Request) != "ann/2":
				v.WriteHeader(http.StatusUnauthorized)
			case w.j.Count("request") == 1:
				v.WriteHeader(http.StatusServiceUnavailable)
			default:
				v.Pass()
			}
		})
		cancel()
		requireClass(t, <-done, cm.ErrOutcomeUnknown)
		time.Sleep(5 * time.Second)
		assert.Equal(t, 1, w.j.Count("tasks/cancel"))
	})
}

func TestAsTaskMakesAPlainCallToAServerWithoutTasks(t *testing.T) {
	eachWay(t, allWays, func(t *testing.T, entry cm.ServerEntry, _ ts.Journal) {
		got, err := call(t.Context(), serve(t, entry), "echo", ts.Args{Text: "hello"}, cm.AsTask())
		require.NoError(t, err)
		assert.Equal(t, "hello", got)
	})
}

func TestPlainCallToAServerWithoutTasksMakesOneRequest(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		m := serve(t, w.entry)
		requireWorks(t, m)
		synctest.Wait()
		w.Script(func(v *ts.Visit) {
			w.j.Write("request")
			assert.NotContains(t, string(v.Body), "task")
			v.Pass()
		})
		requireWorks(t, m)
		require.Error(t, callErr(t.Context(), m, "unknown", ts.Args{}))
		assert.Equal(t, 2, w.j.Count("request"))
	})
}
