package shell

import (
	"fmt"
	"strings"
)

// A value that cannot be known stands in the text as the name of its cause, between two
// private-use characters. It matters only if it reaches an argument that the job needs.
const UnknownOpen, unknownClose = "\ue000", "\ue001"

// Unknown is the mark of a value that depends on the named variable.
func Unknown(name string) string { return UnknownOpen + name + unknownClose }

// UnknownIn returns the first unknown in s, or "", and whether s is nothing else.
func UnknownIn(s string) (name string, whole bool) {
	_, rest, _ := strings.Cut(s, UnknownOpen)
	name, _, _ = strings.Cut(rest, unknownClose)
	return name, name != "" && s == Unknown(name)
}

// Unknowns that are not variables.
const commandOutput, commandStatus = "(output)", "(status)"

// Shown names the cause of an unknown value in a message.
func Shown(name string) string {
	switch name {
	case commandOutput:
		return "a command's output"
	case commandStatus:
		return "a test of the machine"
	}
	return "$" + name
}

// SetHint says how the user can settle an unknown value.
func SetHint(name string) string {
	if strings.HasPrefix(name, "(") {
		return "No command is ever run. Give the job's key with --set, such as --set parallel.tp=8."
	}
	if name == "@" || name == "*" {
		name = "1"
	}
	return fmt.Sprintf("Give it with --set %s=VALUE.", name)
}

// Plain writes the unknown parts of a value as a script would.
func Plain(value string) string {
	return strings.NewReplacer(UnknownOpen, "${", unknownClose, "}").Replace(value)
}
