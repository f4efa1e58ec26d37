package provider

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	digestForm = regexp.MustCompile(`^(?:([a-z0-9-]+):)?([0-9a-f]+)$`)
	algorithms = map[int]string{32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
)

// parseDigest returns a checksum as the image service lists it: "algorithm:digest" in lower case.
func parseDigest(checksum string) (string, error) {
	parts := digestForm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(withoutBOM(checksum))))
	if parts == nil {
		return "", errors.New("give a digest in hexadecimal, ALGORITHM:DIGEST, or the URL of a checksum file")
	}
	named, digits := strings.ReplaceAll(parts[1], "-", ""), parts[2]
	algorithm, found := algorithms[len(digits)]
	if !found || named != "" && named != algorithm {
		return "", fmt.Errorf("a digest of %d digits is no %s", len(digits), cmp.Or(named, "MD5, SHA-1 or SHA-2"))
	}
	return algorithm + ":" + digits, nil
}

// normalChecksum leaves the URL of a checksum file as it is.
func normalChecksum(checksum string) string {
	digest, _ := parseDigest(checksum)
	return cmp.Or(digest, checksum)
}

var isChecksum = check(func(checksum string) error {
	if isWeb(checksum) {
		return judgeWebURL(checksum)
	}
	_, err := parseDigest(checksum)
	return err
})
