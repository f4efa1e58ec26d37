package ironic

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"gopkg.in/yaml.v2"

	"terraform-provider-lostwax/internal/remote"
)

// The ways to log in.
const (
	NoAuth    = "none"
	HTTPBasic = "http_basic"
	Keystone  = "keystone"
)

// Login holds options under the names that OpenStack's own clients give them.
//
// gophercloud has readers for clouds.yaml and the environment, but they know only Keystone, and
// the second ignores OS_USER_DOMAIN_NAME and OS_PROJECT_DOMAIN_NAME, which every openrc has.
type Login map[string]string

// rivals are the options that would count before the one that is given.
var rivals = map[string][]string{
	"project_name":        {"project_id", "tenant_id", "system_scope", "application_credential_secret"},
	"project_id":          {"system_scope", "application_credential_secret"},
	"system_scope":        {"application_credential_secret"},
	"username":            {"user_id", "application_credential_secret", "token"},
	"user_domain_name":    {"user_domain_id"},
	"project_domain_name": {"project_domain_id"},
	"cacert":              {"insecure", "verify"},
}

// Resolve lays the given options over a cloud of clouds.yaml if one is named, and otherwise over
// the OS_* variables.
func Resolve(given Login, environment []string) (Login, error) {
	login := Login{}
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		if option, found := strings.CutPrefix(name, "OS_"); found {
			// An openrc that was saved on Windows leaves a CR on each value.
			login.set(strings.ToLower(option), strings.TrimSuffix(value, "\r"))
		}
	}
	if name := cmp.Or(given["cloud"], login["cloud"]); name != "" {
		cloud, err := readCloud(name, login["client_config_file"], login["client_secure_file"])
		if err != nil {
			return nil, err
		}
		// The variables may belong to another cloud, so they fill in no more than these.
		for _, option := range []string{"password", "cacert", "region_name"} {
			cloud.set(option, cmp.Or(cloud[option], login[option]))
		}
		login = cloud
	}
	for option, value := range given {
		for _, rival := range rivals[option] {
			if value != "" {
				delete(login, rival)
			}
		}
	}
	for option, value := range given {
		login.set(option, value)
	}
	return login, nil
}

func (l Login) set(option, value string) {
	if value != "" {
		l[option] = value
	}
}

// yamlCloud keeps each value's own text: as a number, a password such as 0123 would change.
type yamlCloud struct {
	Auth    map[string]yamlText `yaml:"auth"`
	Options map[string]yamlText `yaml:",inline"`
}

type yamlText string

// UnmarshalYAML passes over lists and mappings, none of which concerns us.
func (t *yamlText) UnmarshalYAML(unmarshal func(any) error) error {
	var text string
	if unmarshal(&text) == nil {
		*t = yamlText(text)
	}
	return nil
}

func readCloud(name, cloudsFile, secureFile string) (Login, error) {
	cloud, err := readEntry(candidates(cloudsFile, "clouds"), name)
	if err != nil {
		return nil, err
	}
	if cloud == nil {
		return nil, fmt.Errorf("there is no cloud %q in the first of these files that exists: %s",
			name, strings.Join(candidates(cloudsFile, "clouds"), ", "))
	}
	secureFiles := candidates(secureFile, "secure")
	if secureFile == "" && cloudsFile != "" {
		beside := filepath.Join(filepath.Dir(cloudsFile), "secure.yaml")
		secureFiles = append([]string{beside}, secureFiles...)
	}
	secrets, err := readEntry(secureFiles, name)
	if err != nil {
		return nil, err
	}
	login := Login{}
	if profile := cmp.Or(cloud["profile"], cloud["cloud"]); profile != "" {
		public, err := readEntry(candidates("", "clouds-public"), profile)
		if err != nil {
			return nil, err
		}
		maps.Copy(login, public)
	}
	maps.Copy(login, cloud)
	maps.Copy(login, secrets)
	return login, nil
}

func candidates(chosen, stem string) []string {
	if chosen != "" {
		return []string{chosen}
	}
	config := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), remote.ExpandHome("~/.config"))
	var paths []string
	for _, folder := range []string{".", filepath.Join(config, "openstack"), "/etc/openstack"} {
		paths = append(paths, filepath.Join(folder, stem+".yaml"), filepath.Join(folder, stem+".yml"))
	}
	return paths
}

// readEntry reads the first file that exists. It returns nil if that has no such cloud.
func readEntry(paths []string, name string) (Login, error) {
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var file struct {
			Clouds map[string]*yamlCloud `yaml:"clouds"`
			Public map[string]*yamlCloud `yaml:"public-clouds"`
		}
		if err == nil {
			err = yaml.Unmarshal(text, &file)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", path, err)
		}
		cloud := cmp.Or(file.Clouds[name], file.Public[name])
		if cloud == nil {
			break
		}
		login := Login{}
		for _, options := range []map[string]yamlText{cloud.Options, cloud.Auth} {
			for option, value := range options {
				login.set(option, string(value))
			}
		}
		return login, nil
	}
	return nil, nil
}

func (l Login) endpoint() string {
	return cmp.Or(l["endpoint"], l["baremetal_endpoint_override"])
}

// method returns the way to log in, or says what is missing.
func (l Login) method() (string, error) {
	method := strings.ToLower(l["auth_type"])
	switch {
	case method == "" && l["auth_url"] != "":
		method = Keystone
	case method == "" && l["username"] != "":
		method = HTTPBasic
	case method == "" || method == "noauth":
		method = NoAuth
	}
	switch strings.TrimPrefix(method, "v3") {
	case NoAuth, HTTPBasic:
		if l.endpoint() == "" {
			return "", errors.New("the provider does not know where Ironic is: set `endpoint`, " +
				"`auth_url` or `cloud`, or OS_ENDPOINT, OS_AUTH_URL or OS_CLOUD")
		}
		if method == HTTPBasic && (l["username"] == "" || l["password"] == "") {
			return "", errors.New("http_basic needs `username` and `password`, or OS_USERNAME and OS_PASSWORD")
		}
		return method, nil
	case Keystone, "password", "token", "applicationcredential":
		if l["auth_url"] == "" {
			return "", errors.New("a login to Keystone needs `auth_url` or OS_AUTH_URL")
		}
		return Keystone, nil
	}
	return "", fmt.Errorf("the auth_type %q is not supported: use an application credential, "+
		"or put a token of `openstack token issue` in OS_TOKEN with OS_AUTH_TYPE=token", method)
}

// TLS returns the options that concern it.
func (l Login) TLS() remote.TLS {
	return remote.TLS{
		CAFile:   l["cacert"],
		CertFile: l["cert"],
		KeyFile:  l["key"],
		Insecure: strings.EqualFold(l["verify"], "false") || strings.EqualFold(l["insecure"], "true"),
	}
}

// domain returns an id or a name, since Keystone takes only one.
func (l Login) domain(of string) (id, name string) {
	for _, prefix := range []string{of + "_domain", "domain", "default_domain"} {
		if id := l[prefix+"_id"]; id != "" {
			return id, ""
		}
		if name := l[prefix+"_name"]; name != "" {
			return "", name
		}
	}
	return cmp.Or(l["default_domain"], "default"), ""
}

func (l Login) authOptions() gophercloud.AuthOptions {
	options := gophercloud.AuthOptions{IdentityEndpoint: l["auth_url"], AllowReauth: true}
	setUser := func() {
		if options.UserID = l["user_id"]; options.UserID == "" {
			options.Username = l["username"]
			options.DomainID, options.DomainName = l.domain("user")
		}
	}
	switch {
	case l["application_credential_secret"] != "":
		options.ApplicationCredentialSecret = l["application_credential_secret"]
		if options.ApplicationCredentialID = l["application_credential_id"]; options.ApplicationCredentialID == "" {
			options.ApplicationCredentialName = l["application_credential_name"]
			setUser()
		}
		return options
	case l["token"] != "" && (l["password"] == "" || strings.HasSuffix(l["auth_type"], "token")):
		options.TokenID, options.AllowReauth = l["token"], false
	default:
		options.Password = l["password"]
		setUser()
	}
	options.Scope = l.scope()
	return options
}

func (l Login) scope() *gophercloud.AuthScope {
	if l["system_scope"] != "" {
		return &gophercloud.AuthScope{System: true}
	}
	if id := cmp.Or(l["project_id"], l["tenant_id"]); id != "" {
		return &gophercloud.AuthScope{ProjectID: id}
	}
	if name := cmp.Or(l["project_name"], l["tenant_name"]); name != "" {
		scope := &gophercloud.AuthScope{ProjectName: name}
		scope.DomainID, scope.DomainName = l.domain("project")
		return scope
	}
	return nil
}

func (l Login) endpointOptions() gophercloud.EndpointOpts {
	kind := strings.TrimSuffix(cmp.Or(l["interface"], l["endpoint_type"], "public"), "URL")
	return gophercloud.EndpointOpts{Region: l["region_name"], Availability: gophercloud.Availability(kind)}
}
