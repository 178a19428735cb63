package host

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// ErrOutOfSight is for a file that the host may have, but that the exporter cannot see.
var ErrOutOfSight = errors.New("it is outside the directories that are mounted into the exporter")

// ownMounts returns this process's mount table, which only Linux has.
func ownMounts() string {
	table, _ := os.ReadFile("/proc/self/mountinfo") // Without it, all is taken to be in sight.
	return string(table)
}

// partsOf returns the host's paths that are mounted one by one under root, as
// in a node agent's pod. It returns none where root shows a whole host.
func partsOf(root, mountinfo string) []string {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var parts []string
	for line := range strings.Lines(mountinfo) {
		fields := strings.Fields(line)
		if len(fields) < 5 {
			continue
		}
		switch part, isUnder := strings.CutPrefix(unescape.Replace(fields[4])+"/", root+"/"); {
		case !isUnder:
		case part == "", part == "proc/": // A root with its own /proc is a whole host, set up for chroot.
			return nil
		default:
			parts = append(parts, "/"+part)
		}
	}
	return parts
}

// OutOfSight reports whether path, or what it links to, is in no part of the
// host that is mounted, so that its absence proves nothing.
func (f *FS) OutOfSight(path string) bool {
	if len(f.parts) == 0 {
		return false
	}
	resolved, err := securejoin.SecureJoin(f.root, path)
	if err != nil {
		return false
	}
	onHost := filepath.Join("/", strings.TrimPrefix(resolved, f.root)) + "/"
	return !slices.ContainsFunc(f.parts, func(part string) bool { return strings.HasPrefix(onHost, part) })
}
