package spec

import (
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/base/tree"
)

// Failures is how often a long run is interrupted, and what each interruption costs.
type Failures struct {
	DeviceMTBF Hours         `key:"device_mtbf,always" default:"50700h" doc:"Device time for each interruption, such as 50700h or 5.8y. The default is that of Llama 3's run on 16,384 H100s."`
	LinkMTBF   Hours         `key:"link_mtbf,inferred" doc:"Mean life of one link from a NIC to a ToR, or never. On a fabric with switches the default is HPN's: 0.057% fail each month."`
	ToRMTBF    Hours         `key:"tor_mtbf,inferred" doc:"Mean life of one ToR, or never. On a fabric with switches the default is HPN's: 0.051% fail each month."`
	Checkpoint time.Duration `key:"checkpoint,always" default:"30s" max:"24h" doc:"How long a checkpoint stalls the job."`
	Every      time.Duration `key:"every,inferred" max:"2400h" doc:"Training time between checkpoints, rounded to whole steps. The default, auto, loses least."`
	Restart    time.Duration `key:"restart,always" default:"600s" max:"240h" doc:"From an interruption until the job trains again, on a spare host if need be."`
	Repair     time.Duration `key:"repair" default:"4h" max:"2400h" doc:"How long a link or a ToR stays dead. The default is assumed."`
}

// Hours is a mean time between failures. It is infinite for what never fails, and 0 if it is not given.
// A time.Duration would not do: it ends at 292 years, and HPN's ToRs last 163 on average.
type Hours float64

const (
	hoursInYear  = 8766
	hoursInMonth = hoursInYear / 12.0

	// The shares that fail each month in Alibaba's fleet (HPN, SIGCOMM 2024).
	linksFailingMonthly = 0.00057
	torsFailingMonthly  = 0.00051
)

// NetworkMTBF returns the mean life of a link and of a ToR on a fabric.
func (f *Failures) NetworkMTBF(fabric *Fabric) (link, tor Hours) {
	link, tor = Hours(math.Inf(1)), Hours(math.Inf(1))
	if !fabric.Ideal() {
		link, tor = hoursInMonth/linksFailingMonthly, hoursInMonth/torsFailingMonthly
	}
	if f.LinkMTBF > 0 {
		link = f.LinkMTBF
	}
	if f.ToRMTBF > 0 && !fabric.Ideal() {
		tor = f.ToRMTBF
	}
	return link, tor
}

var hoursIn = map[string]float64{
	"s": 1.0 / 3600, "m": 1.0 / 60, "min": 1.0 / 60, "h": 1, "hour": 1, "hours": 1,
	"d": 24, "day": 24, "days": 24, "y": hoursInYear, "year": hoursInYear, "years": hoursInYear,
}

func (h *Hours) decode(d *decoder, key string, _ *field, n *tree.Node) {
	if n.Is("never") {
		*h = Hours(math.Inf(1))
		return
	}
	word := strings.TrimSpace(n.Text)
	number := strings.TrimRightFunc(word, unicode.IsLetter)
	count, err := text.Number(number)
	hours := count * hoursIn[strings.ToLower(word[len(number):])]
	if err != nil || n.Kind != tree.Scalar || hours < hoursIn["s"] {
		d.refuse(key, n, "Write hours, days or years, as in 50700h, 90d or 5.8y, or never.", "expected a time of a second or more with its unit, found %s", describe(n))
		return
	}
	*h = Hours(hours)
}

func (h *Hours) encode(*field) *tree.Node {
	switch {
	case *h == 0:
		return &tree.Node{}
	case math.IsInf(float64(*h), 1):
		return tree.Plain("never")
	}
	return tree.Plain(strconv.FormatFloat(float64(*h), 'f', -1, 64) + "h")
}

// MarshalText writes h as a job file does, since JSON has no infinity.
func (h Hours) MarshalText() ([]byte, error) { return []byte(h.encode(nil).Text), nil }

func (*Hours) schema(*field) object {
	return object{"type": "string", "pattern": `^(auto$|never$|[0-9.])`}
}

func (d *decoder) resolveFailures() {
	f, fabric := d.job.Failures, &d.job.Cluster.Fabric
	if f == nil {
		return
	}
	if fabric.Ideal() && f.ToRMTBF > 0 {
		d.noEffect("failures.tor_mtbf", ": the ideal fabric has no switches; set cluster.fabric to a preset such as hpn")
	}
	link, tor := f.NetworkMTBF(fabric)
	if !fabric.Ideal() && f.LinkMTBF == 0 {
		d.inferf("failures.link_mtbf", strconv.Itoa(int(link))+"h", "HPN's published rate")
	}
	if !fabric.Ideal() && f.ToRMTBF == 0 {
		d.inferf("failures.tor_mtbf", strconv.Itoa(int(tor))+"h", "HPN's published rate")
	}
}
