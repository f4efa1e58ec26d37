package provider

import (
	"encoding/json"
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/go-cty/cty"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
)

// values is what a plan and an apply both offer.
type values interface {
	Id() string
	Get(string) any
	GetChange(string) (any, any)
	GetRawConfig() cty.Value
}

type object = map[string]any

func text(d values, key string) string {
	return d.Get(key).(string)
}

// texts converts a list or a set of strings.
func texts(collection any) []string {
	if set, isSet := collection.(*schema.Set); isSet {
		collection = set.List()
	}
	items, _ := collection.([]any)
	var all []string
	for _, item := range items {
		each, _ := item.(string)
		all = append(all, each)
	}
	return all
}

// blocks converts a list of blocks, leaving out any that has no argument.
func blocks(list any) []object {
	var all []object
	for _, item := range list.([]any) {
		if block, isSet := item.(object); isSet {
			all = append(all, block)
		}
	}
	return all
}

// configured returns an argument as it is written, which alone tells null and unknown from zero.
func configured(d values, key string) cty.Value {
	config := d.GetRawConfig()
	if config.IsNull() || !config.IsKnown() {
		return cty.NullVal(cty.DynamicPseudoType)
	}
	return config.GetAttr(key)
}

func isKnownValue(value cty.Value) bool {
	return value.IsKnown() && !value.IsNull()
}

// configuredText returns nothing for an argument that is null or unknown.
func configuredText(d values, key string) string {
	if value := configured(d, key); isKnownValue(value) {
		return value.AsString()
	}
	return ""
}

func configuredBool(d values, key string) (value, isSet bool) {
	raw := configured(d, key)
	return isKnownValue(raw) && raw.True(), isKnownValue(raw)
}

// isPlanned differs from HasChange in passing over a difference that is suppressed.
func isPlanned(d *schema.ResourceDiff, key string) bool {
	for _, changed := range d.GetChangedKeysPrefix(key) {
		if changed == key || strings.HasPrefix(changed, key+".") {
			return true
		}
	}
	return false
}

func setAll(d *schema.ResourceData, attributes object) error {
	var err error
	for key, value := range attributes {
		err = errors.Join(err, d.Set(key, value))
	}
	return err
}

func setUnknown(d *schema.ResourceDiff, keys ...string) error {
	var err error
	for _, key := range keys {
		err = errors.Join(err, d.SetNewComputed(key))
	}
	return err
}

// asText gives a value of JSON as Terraform's maps of strings hold it.
func asText(value any) string {
	if text, isText := value.(string); isText || value == nil {
		return text
	}
	encoded, _ := json.Marshal(value) // It came from JSON.
	return string(encoded)
}

func asTexts(dictionary any) object {
	entries, _ := dictionary.(object)
	all := object{}
	for key, value := range entries {
		if value != nil {
			all[key] = asText(value)
		}
	}
	return all
}

// mask is what Ironic shows in place of a secret, also within a longer value.
const mask = "******"

// unmasked returns the value that was last known, unless Ironic shows that it is another now.
func unmasked(shown string, known any) string {
	old, _ := known.(string)
	if start, _, isMasked := strings.Cut(shown, mask); isMasked && old != "" && strings.HasPrefix(old, start) {
		return old
	}
	return shown
}

func sentence(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + text[size:]
}

func withoutBOM(text string) string {
	return strings.TrimPrefix(text, "\ufeff")
}

func computed(kind schema.ValueType, description string) *schema.Schema {
	attribute := &schema.Schema{Type: kind, Computed: true, Description: description}
	if kind == schema.TypeList || kind == schema.TypeSet || kind == schema.TypeMap {
		attribute.Elem = textElements(nil)
	}
	return attribute
}

func textElements(check schema.SchemaValidateFunc) *schema.Schema {
	return &schema.Schema{Type: schema.TypeString, ValidateFunc: check}
}
