package profile

import (
	"slices"
	"strings"
)

// HostnameFile gives the node's name when nothing better does.
const HostnameFile = "/etc/hostname"

// Mount is a host path that the node scope reads. Not every host has it.
type Mount struct {
	Path string
	// IsFile marks a file whose directory holds too much to be mounted.
	IsFile bool
}

// Mounts lists what an agent must see to detect d and to check a worker or a
// control-plane node. It leaves out HostnameFile, since a pod is given its node's name.
func (d Distribution) Mounts(controlPlane bool) []Mount {
	paths := slices.Clone(d.Reads.Worker)
	if controlPlane {
		paths = append(paths, d.Reads.ControlPlane...)
	}
	for _, dir := range d.CNI {
		paths = append(paths, dir+"/")
	}
	// A directory sorts just before all that it holds.
	slices.Sort(paths)
	var mounts []Mount
	for _, path := range paths {
		if last := len(mounts) - 1; last < 0 || !strings.HasPrefix(path, mounts[last].Path+"/") {
			path, isDir := strings.CutSuffix(path, "/")
			mounts = append(mounts, Mount{Path: path, IsFile: !isDir})
		}
	}
	return mounts
}
