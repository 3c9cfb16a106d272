package lift

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/schedule"
)

var settingKeys = []string{"schedule", "vpp", "microbatches", "split", "ideal", "even-stages", "even-microbatches", "scale.SELECTOR"}

// ParseSettings reads a what-if from KEY=VALUE settings. A key is the name of one of replay's flags, or scale.SELECTOR.
func ParseSettings(sets []string) (w WhatIf, err error) {
	for _, set := range sets {
		if err := w.set(set); err != nil {
			return w, err
		}
	}
	if w.Dx > 0 && w.Schedule == "" {
		err = errors.New("--split needs a --schedule that splits the backward, such as zb-v")
	}
	return w, err
}

func (w *WhatIf) set(setting string) (err error) {
	if scale, ok := strings.CutPrefix(setting, "scale."); ok {
		sc, err := ParseScale(scale)
		w.Scales = append(w.Scales, sc)
		if err != nil {
			return fmt.Errorf("--scale: %w", err)
		}
		return nil
	}
	key, value, _ := strings.Cut(setting, "=")
	counts := map[string]*int{"vpp": &w.VPP, "microbatches": &w.Microbatches}
	switches := map[string]*bool{"ideal": &w.Ideal, "even-stages": &w.EvenStages, "even-microbatches": &w.EvenMicrobatches}
	switch {
	case counts[key] != nil:
		*counts[key], _ = strconv.Atoi(value)
		if *counts[key] < 1 {
			return errors.New("--vpp and --microbatches take a count from 1 up")
		}
	case switches[key] != nil:
		if *switches[key], err = strconv.ParseBool(value); err != nil {
			return fmt.Errorf("%s takes true or false, and not %s", key, text.Quote(value))
		}
	case key == "schedule":
		w.Schedule = schedule.Kind(strings.ToLower(value))
		if value != "" && !slices.Contains(schedule.Kinds(), w.Schedule) {
			return fmt.Errorf("%s is not a kind of schedule. %s", text.Quote(value), text.Choices(value, schedule.Kinds()))
		}
	case key == "split":
		dx, dw, _ := strings.Cut(value, ",")
		w.Dx, _ = text.Number(dx)
		w.Dw, _ = text.Number(dw)
		if min(w.Dx, w.Dw) <= 0 || max(w.Dx, w.Dw) > 10 {
			return fmt.Errorf("--split takes two shares above 0 and up to 10, such as 0.6,0.5, and not %s", text.Quote(value))
		}
	default:
		return fmt.Errorf("%s is not a what-if of a trace. %s", text.Quote(key), text.Choices(key, settingKeys))
	}
	return nil
}
