package report

// Log is what was found in a log.
type Log struct {
	Lines int `json:"lines"`
	// Skipped counts the lines that held nothing that was understood.
	Skipped int `json:"skipped"`
	// Entries have the most frequent first.
	Entries []LogEntry `json:"entries"`
}

// LogEntry is a refused request or certificate, with the key and the status of
// the result that says how it fares now.
type LogEntry struct {
	Key
	Status Status `json:"status"`
	Count  int    `json:"count"`

	// User, Groups and Request are set for a request, and Certificate otherwise.
	User        string        `json:"user,omitempty"`
	Groups      []string      `json:"groups,omitempty"`
	Request     Request       `json:"request,omitzero"`
	Certificate CertificateID `json:"certificate,omitzero"`

	// Notes say what was assumed or recognized, for people.
	Notes []string `json:"notes,omitempty"`
}
