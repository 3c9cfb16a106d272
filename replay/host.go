package replay

import (
	"github.com/pipec-dev/pipec/internal/model/opinfo"
	"github.com/pipec-dev/pipec/traces"
)

// launch charges the host for o, and reports whether o has been launched by now.
func (e *engine) launch(d *device, r *run, o *op, cause traces.Ref) bool {
	if o.instant() {
		return true
	}
	ring := d.issues % opinfo.LaunchQueue
	if !d.launched {
		d.hostTime = max(d.hostTime, d.issuedAt[ring]) + o.launch
		d.launched = true
	}
	if d.hostTime > d.now {
		why := e.launchOp
		if d.synced {
			why = e.sync
		}
		host := &d.lanes[hostLane]
		host.record(why, r.microbatch, d.hostTime, cause)
		d.last = max(d.last, d.hostTime)
		host.set(delayed, d.hostTime)
		return false
	}
	d.issuedAt[ring] = d.now
	d.issues++
	d.launched, d.synced = false, false
	return true
}
