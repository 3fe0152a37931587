package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// assignment is one value as the user gave it.
type assignment struct {
	name, text string
	origin     string // such as "flag --host"
}

// Sources is everywhere that settings come from.
type Sources struct {
	Flags       map[string]string // by setting name; only those given
	Environment []string          // as os.Environ returns it
	File        string            // when empty, the file that PLAITMQ_CONFIG names, if any
}

// Load merges the sources: a flag beats a variable, which beats the file. Its
// error has a line for each mistake, overridden values included.
func Load(sources Sources) (Settings, error) {
	settings, origins, err := Merge(sources)
	if err != nil {
		return Settings{}, err
	}
	return settings, settings.conflicts(func(name string) string {
		return cmp.Or(origins[name], "the default "+name)
	})
}

// Merge is Load without the rules that span settings. It also says where each setting came from.
func Merge(sources Sources) (Settings, map[string]string, error) {
	variables, environmentErr := readEnvironment(sources.Environment)
	problems := []error{environmentErr}

	var assignments []assignment
	if path := cmp.Or(sources.File, variables[ConfigVariable]); path != "" {
		var err error
		assignments, err = readFile(path)
		problems = append(problems, err)
	}
	for _, name := range names() {
		if text := variables[variable(name)]; text != "" {
			assignments = append(assignments, assignment{name, text, "environment variable " + variable(name)})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sources.Flags)) {
		assignments = append(assignments, assignment{name, sources.Flags[name], "flag --" + name})
	}

	settings := Default()
	origins := map[string]string{}
	for _, a := range assignments {
		origins[a.name] = a.origin
		if err := settings.set(a.name, a.text); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", a.origin, err))
		}
	}
	settings.AdminPassword = Secret(variables[AdminPasswordVariable])
	if err := settings.setKey(variables[KeyVariable]); err != nil {
		problems = append(problems, fmt.Errorf("environment variable %s: %w", KeyVariable, err))
	}
	return settings, origins, errors.Join(problems...)
}

func (s *Settings) set(name, text string) error {
	for _, setting := range s.Table() {
		if setting.Name == name {
			return setting.Value.Set(text)
		}
	}
	return errors.New("no such setting" + Suggest(name, names()))
}

func names() []string {
	var all []string
	for _, setting := range new(Settings).Table() {
		all = append(all, setting.Name)
	}
	return all
}
