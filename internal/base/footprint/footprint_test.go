package footprint

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/pipec-dev/pipec/ir/spec"
)

func margin(t *testing.T, sets ...string) Margin {
	t.Helper()
	job, err := spec.Parse("job.yaml", []byte("model: mixtral-8x7b\ntraining: {seq: 4096, global_batch: 64}\ncluster: {device: h100, devices: 64}\n"), sets...)
	if err != nil {
		t.Fatal(err)
	}
	return Of(job)
}

func TestTheLimitIsTheLastByteThatFits(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		memory := 1<<20 + r.Int64N(300<<30)
		m := margin(t, fmt.Sprintf("cluster.device.memory=%dB", memory), fmt.Sprint("parallel.ep=", 1<<r.IntN(4)), fmt.Sprint("parallel.pp=", 1<<r.IntN(3)))
		if limit := m.Limit(); m.Used(limit) > memory || m.Used(limit+1) <= memory {
			t.Fatalf("of %d bytes, tensors of %d use %d, and one byte more %d", memory, limit, m.Used(limit), m.Used(limit+1))
		}
	}
}

func TestAStatedReserveReplacesTheMargin(t *testing.T) {
	const tensors = 40 << 30
	if m := margin(t, "cluster.device.reserve=5GiB"); m.Reserved(tensors) != tensors || m.Used(tensors) != 45<<30 || m.Limit() != 75<<30 {
		t.Errorf("with a reserve of 5 GiB: reserved %d, used %d, limit %d", m.Reserved(tensors), m.Used(tensors), m.Limit())
	}
	if room := 80<<30 - margin(t, "cluster.device.reserve=0").Limit(); room > 1 {
		t.Errorf("a reserve of 0 keeps %d bytes free", room)
	}
}

func TestWhatMovesTheMargin(t *testing.T) {
	used := func(sets ...string) int64 { return margin(t, sets...).Used(60 << 30) }
	for _, c := range []struct {
		name       string
		less, more int64
	}{
		{"another group", used(), used("parallel.pp=2")},
		{"uneven experts", used("parallel.ep=8", "training.routing.capacity=1"), used("parallel.ep=8")},
		{"the caching allocator", used("software.allocator=expandable"), used("software.allocator=caching")},
		{"graphs", used(), used("software.graphs=attention")},
	} {
		if c.less >= c.more {
			t.Errorf("%s: %d bytes without it, and %d with it", c.name, c.less, c.more)
		}
	}
}
