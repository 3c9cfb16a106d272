package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pipec-dev/pipec/internal/base/text"
	"github.com/pipec-dev/pipec/internal/drivers"
	"github.com/pipec-dev/pipec/ir/spec"
	"github.com/pipec-dev/pipec/passes"
)

var completionCommand = command{
	name: "completion", args: "bash|zsh|fish|powershell", min: 1, max: 1,
	summary: "Print a shell's completion script",
	help: `It completes commands, flags, presets, and the keys and values of --set. To load it:

  bash, zsh:   source <(pipec completion bash)
  fish:        pipec completion fish | source
  PowerShell:  pipec completion powershell | Out-String | Invoke-Expression`,
	examples: []string{"pipec completion bash", "pipec completion zsh"},
	flags: func(fs *pflag.FlagSet) func(*call) error {
		line := fs.String("line", "", "print the candidates for a command line's last word, as the scripts ask")
		_ = fs.MarkHidden("line") // just declared
		return func(c *call) error {
			script, ok := completionScripts[strings.ToLower(c.args[0])]
			if !ok {
				return usagef("there is no completion for %s. %s", text.Quote(c.args[0]), text.Choices(c.args[0], shells()))
			}
			if fs.Changed("line") {
				script = complete(*line)
			}
			_, err := io.WriteString(c.stdout, script)
			return err
		}
	},
}

func shells() []string { return slices.Sorted(maps.Keys(completionScripts)) }

// Each script passes the line up to the cursor to pipec, and falls back on file names.
var completionScripts = map[string]string{
	"bash": `_pipec() {
	local line=${COMP_LINE:0:COMP_POINT} IFS=$'\n'
	COMPREPLY=($("$1" completion bash --line "$line" 2>/dev/null))
	# Bash replaces only what follows an equals sign.
	[[ ${line##* } == *=* && $COMP_WORDBREAKS == *=* ]] && COMPREPLY=("${COMPREPLY[@]##*=}")
	[[ ${COMPREPLY[0]} == *= ]] && compopt -o nospace 2>/dev/null
	return 0
}
complete -o default -F _pipec pipec
`,
	"zsh": `#compdef pipec
_pipec() {
	local -a found
	found=(${(f)"$(${words[1]} completion zsh --line "${(j: :)words[1,CURRENT]}" 2>/dev/null)"})
	(( $#found )) || { _files; return }
	compadd -S '' -- ${(M)found:#*=}
	compadd -- ${found:#*=}
}
if [[ $funcstack[1] == _pipec ]]; then _pipec; else compdef _pipec pipec; fi
`,
	"fish": `function __pipec
	pipec completion fish --line (commandline -cp) 2>/dev/null
end
complete -c pipec -f -n 'count (__pipec) >/dev/null' -a '(__pipec)'
`,
	"powershell": `Register-ArgumentCompleter -Native -CommandName pipec -ScriptBlock {
	param($word, $ast, $cursor)
	$length = $cursor - $ast.Extent.StartOffset
	pipec completion powershell --line "$ast".PadRight($length).Substring(0, $length) 2>$null
}
`,
}

// complete returns the candidates for the last word of a line, one to a line.
func complete(line string) string {
	words := strings.Fields(line + "\x00") // so that a trailing space starts a word
	last := strings.TrimSuffix(words[len(words)-1], "\x00")
	var b strings.Builder
	for _, candidate := range candidates(words[:len(words)-1], last) {
		if strings.HasPrefix(candidate, last) {
			fmt.Fprintln(&b, candidate)
		}
	}
	return b.String()
}

func candidates(before []string, last string) (found []string) {
	if len(before) < 2 || before[1] == "help" {
		return commandNames()
	}
	cmd, err := findCommand(before[1])
	if err != nil {
		return nil
	}
	keys := spec.Keys()
	switch previous := before[len(before)-1]; {
	case strings.HasPrefix(last, "-"):
		fs, _ := cmd.flagSet()
		fs.VisitAll(func(f *pflag.Flag) {
			if !f.Hidden {
				found = append(found, "--"+f.Name)
			}
		})
		return append(found, "--help")
	case strings.HasPrefix(previous, "--set") || previous == "--vary":
		if key, _, ok := strings.Cut(last, "="); ok {
			for _, value := range keys[key] {
				found = append(found, key+"="+value)
			}
			return found
		}
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			found = append(found, key+"=")
		}
		return found
	default:
		return map[string][]string{
			"--to": drivers.Targets(), "--dump-after": passes.Names(), "--schedule": keys["passes.schedule"],
			"schedule": keys["passes.schedule"], "presets": presetNames(), "completion": shells(),
		}[previous]
	}
}
