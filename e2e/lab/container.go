//go:build e2e

package lab

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// PodAddress stands for both a node's and a pod's own address. It is not localhost.
const PodAddress = "127.0.0.2"

// Image is an unpacked container image.
type Image struct {
	Root, Entrypoint string
	Env              []string
	User             int64
}

// Pod is what a kubelet would be given to run. Its one container runs under bubblewrap, on this machine's network.
type Pod struct {
	Spec  corev1.PodSpec
	Image Image
	// HostRoot is the node's file system. ConfigMaps has the data of each by its name.
	HostRoot   string
	ConfigMaps map[string]map[string]string
	// Token is that of the pod's account, unless it mounts none.
	Token, Namespace string
	// Port takes the place of the container's, since pods share the network.
	Port int
}

// Container returns the command that runs pod's container, or runs args in its place.
func (c *Cluster) Container(pod Pod, args ...string) (Command, error) {
	dir, err := os.MkdirTemp(c.Dir, "pod-")
	if err != nil {
		return Command{}, err
	}
	container := pod.Spec.Containers[0]
	user := ptr.Deref(pod.Spec.SecurityContext.RunAsUser, pod.Image.User)
	flags := []string{"--unshare-user", "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--clearenv", "--uid", fmt.Sprint(user)}
	// A runtime makes mount points in a layer of its own, so the image's directories are copied.
	root := filepath.Join(dir, "root")
	if err := copyTree(pod.Image.Root, root); err != nil {
		return Command{}, fmt.Errorf("copy the image: %w", err)
	}
	flags = append(flags, "--bind", root, "/", "--proc", "/proc", "--dev", "/dev")
	if !slices.Contains(container.SecurityContext.Capabilities.Drop, "ALL") {
		return Command{}, errors.New("the container keeps the runtime's capabilities")
	}
	flags = append(flags, "--cap-drop", "ALL")
	for _, capability := range container.SecurityContext.Capabilities.Add {
		flags = append(flags, "--cap-add", "CAP_"+string(capability))
	}
	mounts, err := c.mountsOf(pod, dir)
	if err != nil {
		return Command{}, err
	}
	if flags = append(flags, mounts...); ptr.Deref(container.SecurityContext.ReadOnlyRootFilesystem, false) {
		flags = append(flags, "--remount-ro", "/")
	}
	var variables []string
	for _, variable := range c.environmentOf(pod) {
		flags, variables = append(flags, "--setenv", variable.Name, variable.Value), append(variables, "$("+variable.Name+")", variable.Value)
	}
	if args == nil {
		args = argumentsOf(pod, strings.NewReplacer(variables...))
	}
	command := Command{Args: slices.Concat(flags, []string{pod.Image.Entrypoint}, args), LogPath: filepath.Join(dir, "log")}
	if command.Path, err = Tool("bwrap"); err != nil || user == 0 {
		return command, err
	}
	return asUser(command, pod, dir, uint32(user)) //nolint:gosec // The chart's users are small.
}

// argumentsOf moves the container's port to pod.Port, and keeps a wildcard address on loopback.
func argumentsOf(pod Pod, variables *strings.Replacer) (args []string) {
	for _, arg := range pod.Spec.Containers[0].Args {
		if arg = variables.Replace(arg); strings.HasPrefix(arg, "--web.listen-address=") {
			arg = regexp.MustCompile(`\d+$`).ReplaceAllString(strings.Replace(arg, "=:", "="+PodAddress+":", 1), strconv.Itoa(pod.Port))
		}
		args = append(args, arg)
	}
	return args
}

func (c *Cluster) environmentOf(pod Pod) (env []corev1.EnvVar) {
	server, _ := url.Parse(c.API.URL) // The lab has made it.
	for _, pair := range append(slices.Clone(pod.Image.Env), "KUBERNETES_SERVICE_HOST="+server.Hostname(), "KUBERNETES_SERVICE_PORT="+server.Port()) {
		name, value, _ := strings.Cut(pair, "=")
		env = append(env, corev1.EnvVar{Name: name, Value: value})
	}
	fields := map[string]string{"spec.nodeName": NodeName, "status.hostIP": PodAddress, "status.podIP": PodAddress}
	for _, variable := range pod.Spec.Containers[0].Env {
		if variable.ValueFrom != nil {
			variable.Value = fields[variable.ValueFrom.FieldRef.FieldPath]
		}
		env = append(env, variable)
	}
	return env
}

func (c *Cluster) mountsOf(pod Pod, dir string) (flags []string, err error) {
	project := func(name string, data map[string]string) string {
		for key, content := range data {
			err = errors.Join(err, writeFile(filepath.Join(dir, name, key), []byte(content), 0o644))
		}
		return filepath.Join(dir, name)
	}
	if ptr.Deref(pod.Spec.AutomountServiceAccountToken, true) {
		account := map[string]string{"token": pod.Token, "namespace": pod.Namespace, "ca.crt": string(c.admin.CAData)}
		flags = []string{"--ro-bind", project("account", account), "/var/run/secrets/kubernetes.io/serviceaccount"}
	}
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		var source string
		switch {
		case volume.ConfigMap != nil:
			source = project(volume.Name, pod.ConfigMaps[volume.ConfigMap.Name])
		case volume.HostPath != nil:
			var unfit error
			source, unfit = hostSource(pod.HostRoot, volume.HostPath)
			err = errors.Join(err, unfit)
		default:
			return nil, fmt.Errorf("the lab has no volume like %s", volume.Name)
		}
		flags = append(flags, map[bool]string{true: "--ro-bind", false: "--bind"}[mount.ReadOnly], source, mount.MountPath)
	}
	return flags, err
}

// hostSource does what a kubelet does for each type of hostPath.
func hostSource(root string, volume *corev1.HostPathVolumeSource) (string, error) {
	source, err := securejoin.SecureJoin(root, volume.Path)
	if err != nil || *volume.Type == corev1.HostPathDirectoryOrCreate {
		return source, cmp.Or(err, os.MkdirAll(source, 0o755))
	}
	if info, err := os.Stat(source); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("the pod would not start, since %s is not a file", volume.Path)
	}
	return source, nil
}

// asUser makes the host's files another user's than the container's.
func asUser(command Command, pod Pod, dir string, user uint32) (Command, error) {
	if os.Getuid() != 0 {
		// Only root can be two users. The owner gets the rights of others instead, for good.
		return command, filepath.WalkDir(cmp.Or(pod.HostRoot, dir+"/account"), func(path string, entry fs.DirEntry, err error) error {
			info, statErr := os.Lstat(path)
			if err != nil || statErr != nil || !entry.Type().IsRegular() || info.Mode()&0o004 != 0 {
				return nil //nolint:nilerr // What cannot be seen needs no hiding.
			}
			return os.Chmod(path, 0)
		})
	}
	// That user must reach bubblewrap, its library, and each source of a mount.
	program, err := filepath.EvalSymlinks(command.Path)
	if err != nil {
		return command, err
	}
	libraries, _ := filepath.Glob(filepath.Join(filepath.Dir(program), "../lib/libcap.so*"))
	for _, file := range append(libraries, program) {
		content, readErr := os.ReadFile(file)
		err = errors.Join(err, readErr, writeFile(filepath.Join(dir, filepath.Base(filepath.Dir(file)), filepath.Base(file)), content, 0o755))
	}
	for _, path := range []string{dir, cmp.Or(pod.HostRoot, dir)} {
		for ; strings.HasPrefix(path, filepath.Clean(os.TempDir())+"/"); path = filepath.Dir(path) {
			err = errors.Join(err, os.Chmod(path, 0o755))
		}
	}
	err = errors.Join(err, filepath.WalkDir(filepath.Join(dir, "root"), func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Lchown(path, int(user), int(user)))
	}))
	command.Path, command.User = filepath.Join(dir, "bin", "bwrap"), &syscall.Credential{Uid: user, Gid: user}
	return command, err
}
