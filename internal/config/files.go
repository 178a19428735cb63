package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxFiles bounds the files of one configuration.
const maxFiles = 200

// File is a configuration file, as it was read.
type File struct {
	Name string
	Data string
}

// Read returns the files at paths. A directory stands for its YAML and JSON files, in order of name.
func Read(paths ...string) ([]File, error) {
	var files []File
	for _, path := range paths {
		names := []string{path}
		if entries, err := os.ReadDir(path); err == nil {
			names = nil
			for _, entry := range entries {
				// A mounted ConfigMap keeps its real files in hidden directories.
				name := entry.Name()
				if !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) {
					names = append(names, filepath.Join(path, name))
				}
			}
			if names == nil {
				return nil, fmt.Errorf("read configuration: the directory %s has no .yaml, .yml or .json file", path)
			}
		}
		if len(files)+len(names) > maxFiles {
			return nil, fmt.Errorf("read configuration: there are more files than the limit of %d", maxFiles)
		}
		for _, name := range names {
			data, err := readBounded(name)
			if err != nil {
				return nil, fmt.Errorf("read configuration: %w", err)
			}
			files = append(files, File{name, string(data)})
		}
	}
	return files, nil
}

func readBounded(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxFileBytes+1))
}

// Join parses files into one configuration. Lists are appended. For any other
// setting, the last file that gives it wins.
func Join(files []File) (*Config, []Warning, error) {
	joined := Default()
	var warnings []Warning
	var mistakes []error
	for _, file := range files {
		// A file is validated with the settings so far, but with only its own lists.
		next := Config{
			Version: currentVersion, Expiry: joined.Expiry, Refusals: joined.Refusals,
			CSRGracePeriod: joined.CSRGracePeriod, Workloads: Workloads{WarnFor: joined.Workloads.WarnFor},
		}
		more, err := Decode(file.Name, []byte(file.Data), &next)
		warnings, mistakes = append(warnings, more...), append(mistakes, err)
		next.Components = slices.Concat(joined.Components, next.Components)
		next.Accept = slices.Concat(joined.Accept, next.Accept)
		next.Disable = slices.Concat(joined.Disable, next.Disable)
		next.MustExist = slices.Concat(joined.MustExist, next.MustExist)
		next.APIServers = slices.Concat(joined.APIServers, next.APIServers)
		next.Secrets = slices.Concat(joined.Secrets, next.Secrets)
		next.Workloads.Watch = slices.Concat(joined.Workloads.Watch, next.Workloads.Watch)
		next.Workloads.Exclude = slices.Concat(joined.Workloads.Exclude, next.Workloads.Exclude)
		joined = &next
	}
	return joined, warnings, errors.Join(mistakes...)
}
