package remote

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// TLS says whom a client trusts, and how it shows who it is. Every field is optional.
type TLS struct {
	CAFile, CertFile, KeyFile string
	Insecure                  bool
}

// Transport returns one with these settings, and the environment's proxies.
func (t TLS) Transport() (*http.Transport, error) {
	config := &tls.Config{InsecureSkipVerify: t.Insecure}
	if t.CAFile != "" {
		bundle, err := os.ReadFile(ExpandHome(t.CAFile))
		if err != nil {
			return nil, fmt.Errorf("cannot read the CA bundle: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(bytes.ReplaceAll(bundle, []byte("\ufeff"), nil)) {
			return nil, fmt.Errorf("the CA bundle %s holds no certificate in PEM", t.CAFile)
		}
	}
	if t.CertFile != "" {
		key := t.KeyFile
		if key == "" {
			key = t.CertFile
		}
		pair, err := tls.LoadX509KeyPair(ExpandHome(t.CertFile), ExpandHome(key))
		if err != nil {
			return nil, fmt.Errorf("cannot load the client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = config
	return transport, nil
}

// ExpandHome replaces a leading "~/", as a shell would.
func ExpandHome(path string) string {
	rest, found := strings.CutPrefix(path, "~/")
	if home, err := os.UserHomeDir(); found && err == nil {
		return filepath.Join(home, rest)
	}
	return path
}
