package conf

import _ "embed"

//go:generate go test -vet=off -run IsCurrent -update

// Schema is the JSON Schema of a config file.
//
//go:embed schema.json
var Schema string
