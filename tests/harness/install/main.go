// Install fetches the brokers that the harness runs from a cache, so that no test
// spends its time on a download.
package main

import "sluice/tests/harness"

func main() {
	var scope harness.Scope
	defer scope.Close()
	harness.InstallKafka(&scope)
	harness.InstallJavaBrokers(&scope)
	harness.InstallApicurio(&scope)
}
