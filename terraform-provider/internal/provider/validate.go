package provider

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/validation"
	"golang.org/x/crypto/ssh"

	"terraform-provider-lostwax/internal/ironic"
)

// unknown is what the SDK shows a map's validator for a value that only the apply will know.
const unknown = "74D93920-ED26-11E3-AC10-0800200C9A66"

const longestUserData = 1 << 20

var (
	isTrait = validation.StringMatch(regexp.MustCompile(`^[A-Z0-9_]{1,255}$`),
		"a trait has capitals, digits and _, and one of your own begins with CUSTOM_")
	isPowerState    = validation.StringInSlice([]string{"on", "off"}, false)
	isResourceClass = validation.StringLenBetween(1, 80)
	isImageName     = validation.StringMatch(imageName,
		"use up to 128 letters, digits, dots, _ and -, beginning with a letter or a digit")
	isInstanceName = validation.StringMatch(regexp.MustCompile(`^[^\x00-\x1f\x7f]{1,255}$`),
		"use 1 to 255 characters on one line")
	isNodeName = validation.StringMatch(regexp.MustCompile(`^[A-Za-z0-9._~-]{1,255}$`),
		"use up to 255 letters, digits, dots, ~, _ and -")

	imageName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)
)

// check makes a validator of a function.
func check[T any](judge func(T) error) schema.SchemaValidateFunc {
	return func(value any, key string) ([]string, []error) {
		typed, _ := value.(T)
		if err := judge(typed); err != nil {
			return nil, []error{fmt.Errorf("%s: %w", key, err)}
		}
		return nil, nil
	}
}

// checkEntries makes a validator of a map of strings. Its function gets `unknown` as it is.
func checkEntries(judge func(key, value string) error) schema.SchemaValidateFunc {
	return check(func(entries object) error {
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if err := judge(key, asText(entries[key])); err != nil {
				return err
			}
		}
		return nil
	})
}

func oneOf(key string, known []string) error {
	if !slices.Contains(known, key) {
		return fmt.Errorf("%q is not one of %s", key, strings.Join(known, ", "))
	}
	return nil
}

// scheme returns a URL's, in lower case, or nothing for a path or a name.
func scheme(source string) string {
	if start, _, found := strings.Cut(source, "://"); found {
		return strings.ToLower(start)
	}
	return ""
}

func isWeb(source string) bool {
	return scheme(source) == "http" || scheme(source) == "https"
}

// No message repeats a URL, which may hold a password.
func judgeWebURL(text string) error {
	if parsed, err := url.Parse(text); err != nil || !isWeb(text) || parsed.Host == "" {
		return errors.New("this is no URL that begins with http:// or https://")
	}
	return nil
}

var isWebURL = check(judgeWebURL)

var isMAC = check(func(text string) error {
	if ironic.NormalMAC(text) == "" {
		return fmt.Errorf("%q is no MAC address, such as 52:54:00:12:34:56", text)
	}
	return nil
})

var isSSHKey = check(func(key string) error {
	if strings.Contains(key, "PRIVATE KEY") {
		return errors.New("this is a private key: give the file that ends in .pub")
	}
	if _, _, _, rest, err := ssh.ParseAuthorizedKey([]byte(sshKey(key))); err != nil || len(rest) > 0 {
		return errors.New("this is not one public key in the form of a line of authorized_keys")
	}
	return nil
})

func sshKey(file string) string {
	return strings.TrimSpace(withoutBOM(file))
}

func isUserData(value any, key string) ([]string, []error) {
	data := value.(string)
	if len(data) > longestUserData {
		return nil, []error{fmt.Errorf("%s has %d bytes, and the limit is %d", key, len(data), longestUserData)}
	}
	if first, _, _ := strings.Cut(withoutBOM(data), "\n"); strings.HasPrefix(first, "#!") && strings.HasSuffix(first, "\r") {
		return []string{key + ` is a script with CRLF line endings, which Linux will not run: ` +
			`wrap it in replace(…, "\r\n", "\n")`}, nil
	}
	return nil, nil
}

func parseNetworkData(text string) (object, error) {
	if text == "" {
		return nil, nil
	}
	var data object
	if err := json.Unmarshal([]byte(withoutBOM(text)), &data); err != nil {
		return nil, fmt.Errorf("this is no object in JSON: %w", err)
	}
	for _, key := range []string{"links", "networks"} {
		if _, isList := data[key].([]any); !isList {
			return nil, fmt.Errorf("the list %q of OpenStack's network_data.json is missing", key)
		}
	}
	return data, nil
}

var isNetworkData = check(func(text string) error {
	_, err := parseNetworkData(text)
	return err
})

// The hints that Ironic and the hypervisor both know.
var sharedHints = []string{"by_path", "model", "rotational", "serial", "size", "vendor", "wwn", "wwn_with_extension"}

func isRootDevice(more ...string) schema.SchemaValidateFunc {
	return checkEntries(func(hint, value string) error {
		switch {
		case value == unknown:
		case value == "":
			return fmt.Errorf("the hint %s is empty", hint)
		case hint == "size" && !regexp.MustCompile(`\d[\s\])]*$`).MatchString(value):
			return fmt.Errorf(`size is in GiB with no unit, such as 400 or ">= 400", and not %q`, value)
		case hint == "rotational" && value != "true" && value != "false":
			return fmt.Errorf("rotational is true or false, and not %q", value)
		}
		return oneOf(hint, slices.Concat(sharedHints, more))
	})
}

// moderationLimits has the highest value of each setting.
var moderationLimits = map[string]int{
	"busy_share_percent":  100,
	"guest_io_threshold":  10_000_000,
	"suspend_interval_ms": 600_000,
	"write_interval_ms":   60_000,
}

var isModeration = checkEntries(func(setting, value string) error {
	if err := oneOf(setting, slices.Sorted(maps.Keys(moderationLimits))); err != nil || value == unknown {
		return err
	}
	if number, err := strconv.Atoi(value); err != nil || number < 0 || number > moderationLimits[setting] {
		return fmt.Errorf("%s is a whole number from 0 to %d, and not %s", setting, moderationLimits[setting], value)
	}
	return nil
})
