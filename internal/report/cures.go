package report

// CredentialFixes are the ways to mend one credential. Each restarts what uses it.
type CredentialFixes struct {
	// Renew signs it again as it is, which mends its dates and its issuer.
	Renew Fix
	// Reissue makes it anew, whatever is there now.
	Reissue Fix
	// Restart loads a file that is sound.
	Restart Fix
	// Batch is set when one fix renews it along with others.
	Batch *Batch
}

// SingleFix returns the cures of a credential that has one fix for every fault.
func SingleFix(fix Fix) CredentialFixes {
	return CredentialFixes{Renew: fix, Reissue: fix, Restart: fix}
}

// Batch is a set of certificates that one fix renews. Equal names mean one set.
type Batch struct {
	Name string
	Fix  Fix
}

// Stage orders the commands of fixes that were merged, so that nothing restarts
// before every file is mended. A command with a stage stops the rest if it fails.
type Stage int

// The stages.
const (
	StageRepair Stage = iota + 1
	StageRestart
)
