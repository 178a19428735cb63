package host

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// ErrNotMounted is for a file that the host may have, but that the exporter cannot see.
var ErrNotMounted = errors.New("it is outside the directories that are mounted into the exporter")

// ErrReplaced is for a file that is mounted alone, and whose name the host has since given to another or to none.
var ErrReplaced = errors.New("the host has replaced or removed it since this pod started, and the pod still has the former one")

// ReplacedFix is the advice for ErrReplaced.
const ReplacedFix = "See that the host has the file, and then delete the agent's pod on this node. Its successor mounts the new one."

// ownMounts returns this process's mount table, which only Linux has.
func ownMounts() string {
	table, _ := os.ReadFile("/proc/self/mountinfo") // Without it, all is taken to be in sight.
	return string(table)
}

// part is a path of the host that is mounted by itself.
type part struct {
	// path has a final slash.
	path string
	// origin is what the kernel now calls the mounted file, within its file system.
	origin string
}

// partsOf returns what is mounted under root, as in a node agent's pod. It returns none where root shows a whole host.
func partsOf(root, mountinfo string) []part {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var parts []part
	for line := range strings.Lines(mountinfo) {
		fields := strings.Fields(line)
		if len(fields) < 5 {
			continue
		}
		switch path, isUnder := strings.CutPrefix(unescape.Replace(fields[4])+"/", root+"/"); {
		case !isUnder:
		case path == "", path == "proc/": // A root with its own /proc is a whole host, set up for chroot.
			return nil
		default:
			parts = append(parts, part{"/" + path, fields[3]})
		}
	}
	return parts
}

// IsNotMounted reports whether path, or what it links to, is in no part of the
// host that is mounted, so that its absence proves nothing.
func (f *FS) IsNotMounted(path string) bool {
	if len(f.parts) == 0 {
		return false
	}
	resolved, err := securejoin.SecureJoin(f.root, path)
	if err != nil {
		return false
	}
	onHost := filepath.Join("/", strings.TrimPrefix(resolved, f.root)) + "/"
	return !slices.ContainsFunc(f.parts, func(p part) bool { return strings.HasPrefix(onHost, p.path) })
}

// FindReplaced returns the mounted paths that the host has renamed or removed, and makes their reads
// fail from now on. A mount follows its file, not its name, so only a new pod sees the successor.
func (f *FS) FindReplaced() []string {
	if len(f.parts) == 0 {
		return nil
	}
	var replaced []string
	for _, p := range partsOf(f.root, ownMounts()) {
		if !slices.Contains(f.parts, p) || strings.HasSuffix(p.origin, "//deleted") {
			replaced = append(replaced, filepath.Clean(p.path))
		}
	}
	f.replaced.Store(&replaced)
	return replaced
}

func (f *FS) isReplaced(path string) bool {
	if len(f.parts) == 0 {
		return false
	}
	replaced := f.replaced.Load()
	return replaced != nil && slices.ContainsFunc(*replaced, func(p string) bool { return strings.HasPrefix(path+"/", p+"/") })
}

// MayRead reports whether this process could open path, and does not open it.
func (f *FS) MayRead(path string) bool {
	const read = 4 // R_OK
	_, err := inTime(f, "access", path, func() (struct{}, error) {
		resolved, err := securejoin.SecureJoin(f.root, path)
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, syscall.Access(resolved, read)
	})
	return err == nil
}
