package routing

// catalog is the one list of the kinds of rule.
var catalog = []kind{
	decodeRule,
	lookupRule,
	dropRule,
	validateRule,
	pickRule,
	removeRule,
	renameRule,
	setRule,
	replaceRule,
	headersRule,
	timeRule,
	splitRule,
	sampleRule,
	limitRule,
	dedupeRule,
	changeRule,
	aggregateRule,
	delayRule,
	alarmRule,
	absentRule,
}
