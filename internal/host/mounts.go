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

// ErrReplaced is for a file that is mounted by itself, and that the host has since replaced or removed.
var ErrReplaced = errors.New(
	"the host has replaced or removed it since this pod started, and the pod still has the old file")

// ReplacedFix is the advice for ErrReplaced.
const ReplacedFix = "Make sure that the host has the file, and then delete the agent's pod on this node. " +
	"The new pod mounts the current file."

// mountTable returns this process's mount table, which only Linux has.
func mountTable() string {
	table, _ := os.ReadFile("/proc/self/mountinfo") // On failure, the whole host is assumed to be visible.
	return string(table)
}

// mount is a path of the host that is mounted by itself.
type mount struct {
	// path has a final slash.
	path string
	// origin is what the kernel now calls the mounted file, within its file system.
	origin string
}

// mountsUnder returns what is mounted under root, as in a node agent's pod. It returns nil if root is a whole host.
func mountsUnder(root, mountinfo string) []mount {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var mounts []mount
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
			mounts = append(mounts, mount{"/" + path, fields[3]})
		}
	}
	return mounts
}

// IsNotMounted reports whether path, or what it links to, is outside every mount, so that its absence proves nothing.
func (f *FS) IsNotMounted(path string) bool {
	if len(f.mounts) == 0 {
		return false
	}
	resolved, err := securejoin.SecureJoin(f.root, path)
	if err != nil {
		return false
	}
	onHost := filepath.Join("/", strings.TrimPrefix(resolved, f.root)) + "/"
	return !slices.ContainsFunc(f.mounts, func(p mount) bool { return strings.HasPrefix(onHost, p.path) })
}

// FindReplaced returns the mounted paths that the host has renamed or removed, and makes reading them fail
// from now on. A mount follows its file and not the file's name, so only a new pod sees the new file.
func (f *FS) FindReplaced() []string {
	if len(f.mounts) == 0 {
		return nil
	}
	var replaced []string
	for _, p := range mountsUnder(f.root, mountTable()) {
		if !slices.Contains(f.mounts, p) || strings.HasSuffix(p.origin, "//deleted") {
			replaced = append(replaced, filepath.Clean(p.path))
		}
	}
	f.replaced.Store(&replaced)
	return replaced
}

func (f *FS) isReplaced(path string) bool {
	if len(f.mounts) == 0 {
		return false
	}
	replaced := f.replaced.Load()
	isUnder := func(dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }
	return replaced != nil && slices.ContainsFunc(*replaced, isUnder)
}

// MayRead reports whether this process could open path, and does not open it.
func (f *FS) MayRead(path string) bool {
	const read = 4 // R_OK
	_, err := withTimeout(f, "access", path, func() (struct{}, error) {
		resolved, err := securejoin.SecureJoin(f.root, path)
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, syscall.Access(resolved, read)
	})
	return err == nil
}
