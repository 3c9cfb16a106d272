package main

import "github.com/pipec-dev/pipec/ir/spec"

var schemaCommand = command{
	name:    "schema",
	summary: "Print the JSON Schema of a job file, for editors",
	help: `Save it beside your jobs. Editors that use the YAML language server then complete and check keys
in any job whose first line is:

  # yaml-language-server: $schema=pipec.schema.json`,
	examples: []string{"pipec schema > pipec.schema.json"},
	flags: noFlags(func(c *call) error {
		_, err := c.stdout.Write(spec.Schema())
		return err
	}),
}
