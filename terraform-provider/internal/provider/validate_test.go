package provider

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-sdk/v2/terraform"
)

const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKxxqhAnFMVRdx28npWSZtqBKQ0sVEPT5Kz+NMgId1JF me"

var (
	digest = strings.Repeat("ab", 32)
	sound  = map[string]object{
		"instance": {"name": "web", "node": "node-0", "image": "debian"},
		"image":    {"name": "debian", "source": "debian.qcow2", "checksum": digest},
		"node":     {"name": "node-0", "port": []any{object{"mac": "52-54-00-AB-CD-EF"}}},
	}
)

func TestArgumentsAreJudgedInThePlan(t *testing.T) {
	for _, each := range []struct {
		resource, argument string
		value              any
		complaint          string
	}{
		{"instance", "ssh_keys", []any{"\ufeff" + key + "\r\n"}, ""},
		{"instance", "ssh_keys", []any{key + "\n" + key}, "not one public key"},
		{"instance", "ssh_keys", []any{"~/.ssh/id.pub"}, "not one public key"},
		{"instance", "ssh_keys", []any{"-----BEGIN OPENSSH PRIVATE KEY-----"}, "private key"},
		{"instance", "user_data", "#cloud-config\r\n", ""},
		{"instance", "user_data", "\ufeff#!/bin/sh\r\n", "CRLF"},
		{"instance", "user_data", strings.Repeat("#", longestUserData+1), "the limit is"},
		{"instance", "network_data", "\ufeff{\"links\": [],\r\n\"networks\": []}", ""},
		{"instance", "network_data", "version: 2", "no object in JSON"},
		{"instance", "network_data", `{"links": []}`, `"networks"`},
		{"instance", "moderation", object{"busy_share_percent": 100, "write_interval_ms": unknown}, ""},
		{"instance", "moderation", object{"busy_share_percent": 101}, "from 0 to 100"},
		{"instance", "moderation", object{"share": 1}, "not one of busy_share_percent"},
		{"instance", "root_device", object{"tran": "nvme", "size": "<range-in> [ 4 5 )"}, ""},
		{"instance", "root_device", object{"size": "400GB"}, "no unit"},
		{"instance", "root_device", object{"name": "/dev/sda"}, "not one of"},
		{"instance", "image", "./debian.qcow2", "needs a lostwax_image"},
		{"instance", "image", "oci://registry.example/debian:12", ""},
		{"instance", "name", "two\nlines", "on one line"},
		{"instance", "resource_class", "metal", "only one of"},
		{"instance", "traits", []any{"gpu"}, "CUSTOM_"},
		{"image", "checksum", "SHA-256:" + strings.ToUpper(digest) + "\r\n", ""},
		{"image", "checksum", "sha512:" + digest, "64 digits is no sha512"},
		{"image", "checksum", "SHA256SUMS", "URL of a checksum file"},
		{"image", "source", "ftp://files.example/debian", "local file"},
		{"image", "name", "../debian", "beginning with a letter"},
		{"node", "port", []any{object{"mac": "52:54:00"}}, "no MAC address"},
		{"node", "root_device", object{"tran": "nvme"}, "not one of"},
		{"node", "driver_info", object{"redfish_password": "secret"}, "comes from the bmc"},
		{"node", "properties", object{"lostwax_status": "{}"}, "cannot be set"},
		{"node", "interfaces", object{"networking": "flat"}, "not one of bios"},
	} {
		arguments := maps.Clone(sound[each.resource])
		arguments[each.argument] = each.value
		var said string
		for _, diagnostic := range New().ValidateResource("lostwax_"+each.resource, terraform.NewResourceConfigRaw(arguments)) {
			said += fmt.Sprintln(diagnostic.Summary, diagnostic.Detail)
		}
		if (said == "") != (each.complaint == "") || !strings.Contains(said, each.complaint) {
			t.Errorf("%s of %s: wanted %q, and got %q", each.argument, each.resource, each.complaint, said)
		}
	}
}

func TestAMaskedValueIsNoDrift(t *testing.T) {
	for _, each := range [][3]string{
		{"******", "secret", "secret"},
		{"https://a/?token=******", "https://a/?token=t", "https://a/?token=t"},
		{"https://b/?token=******", "https://a/?token=t", "https://b/?token=******"},
		{"other", "known", "other"},
	} {
		if got := unmasked(each[0], each[1]); got != each[2] {
			t.Errorf("%q: got %q", each, got)
		}
	}
}
