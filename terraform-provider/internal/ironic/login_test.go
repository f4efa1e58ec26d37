package ironic

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheMethodFollowsFromWhatIsGiven(t *testing.T) {
	for variables, want := range map[string]string{
		"OS_ENDPOINT=e": NoAuth,
		"OS_ENDPOINT=e OS_AUTH_TYPE=None\r OS_USERNAME=u":    NoAuth,
		"OS_ENDPOINT=e OS_USERNAME=u OS_PASSWORD=p":          HTTPBasic,
		"OS_AUTH_URL=a OS_USERNAME=u":                        Keystone,
		"OS_AUTH_URL=a OS_AUTH_TYPE=v3applicationcredential": Keystone,
		"OS_ENDPOINT=e OS_USERNAME=u":                        "needs `username` and `password`",
		"OS_AUTH_TYPE=password":                              "needs `auth_url`",
		"OS_AUTH_URL=a OS_AUTH_TYPE=v3oidcpassword":          "is not supported",
		"ENDPOINT=e": "does not know where Ironic is",
	} {
		login, err := Resolve(nil, strings.Split(variables, " "))
		if err != nil {
			t.Fatal(err)
		}
		if method, err := login.method(); method != want {
			wantError(t, err, want)
		}
	}
}

func TestArgumentsCountBeforeACloudAndThatBeforeVariables(t *testing.T) {
	folder := t.TempDir()
	for name, content := range map[string]string{
		"clouds.yaml": "\ufeffclouds:\r\n  mine:\r\n    regions: [a, b]\r\n    region_name: a\r\n    auth:\r\n" +
			"      auth_url: u\r\n      username: me\r\n      user_domain_name: staff\r\n      project_name: blue\r\n",
		"secure.yaml": "clouds: {mine: {auth: {password: 0123}}}",
	} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	variables := []string{"OS_CLOUD=mine", "OS_PROJECT_ID=other", "OS_CLIENT_CONFIG_FILE=" + filepath.Join(folder, "clouds.yaml")}
	login, err := Resolve(Login{"region_name": "b", "username": ""}, variables)
	if err != nil {
		t.Fatal(err)
	}
	options := login.authOptions()
	if options.Username != "me" || options.Password != "0123" || options.DomainName != "staff" ||
		options.Scope.ProjectName != "blue" || options.Scope.DomainID != "default" || login.endpointOptions().Region != "b" {
		t.Errorf("%+v in %+v", options, options.Scope)
	}
	_, err = Resolve(Login{"cloud": "yours"}, variables)
	wantError(t, err, `no cloud "yours"`, folder)
}

func TestAGivenProjectIsNotOverruledByAnInheritedOne(t *testing.T) {
	login, err := Resolve(Login{"project_name": "staging"}, []string{"OS_PROJECT_ID=production", "OS_SYSTEM_SCOPE=all"})
	if err != nil || login.scope().ProjectName != "staging" {
		t.Fatal(login, err)
	}
}
