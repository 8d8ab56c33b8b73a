package routing

// catalog is the one list of the kinds of rule.
var catalog = []kind{
	dropRule,
	validateRule,
	pickRule,
	removeRule,
	renameRule,
	setRule,
	replaceRule,
	headersRule,
	splitRule,
	sampleRule,
	limitRule,
	dedupeRule,
	changeRule,
	aggregateRule,
	delayRule,
}
