package messages

import (
	"bytes"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func FuzzDecode(f *testing.F) {
	tags, maxMessageSize := slices.Sorted(maps.Keys(constructors)), 0
	for i, tag := range tags {
		m := constructors[tag]()
		value := reflect.ValueOf(m).Elem()
		populateFields(value, 4)
		maxMessageSize = max(maxMessageSize, int(value.Type().Size()))
		f.Add(uint16(i), Encode(m))
	}
	// The first seed declares a 4 GiB entry without its data, and the second seed contains only empty entries.
	for _, inputText := range []string{"\x0a\xff\xff\xff\xff\x0f", strings.Repeat("\x0a\x00", 500), "", "Running",
		"cancelled", "done"} {
		f.Add(uint16(slices.Index(tags, (*Granted)(nil).MessageTag())), []byte(inputText))
	}
	f.Fuzz(func(t *testing.T, kind uint16, body []byte) {
		if state, err := ParseState(string(body)); err == nil && (state > Cancelled || state.String() != strings.ToLower(string(body))) {
			t.Errorf("%q is read as %s", body, state)
		}
		envelope := Envelope{Tag: tags[int(kind)%len(tags)], Body: body}
		initialAllocation := readTotalAllocation()
		m, err := Decode(envelope.Tag, body)
		// Two bytes can encode a list entry, and a growing list allocates up to six times its final size.
		allocatedBytes := readTotalAllocation() - initialAllocation
		if allocatedBytes > 64<<10+3*maxMessageSize*len(body) {
			t.Fatalf("%d bytes took %d to decode", len(body), allocatedBytes)
		}
		pooledMessage, pooledErr := envelope.DecodePooledMessage()
		if (err == nil) != (pooledErr == nil) {
			t.Fatalf("Decode returned %v, but DecodePooledMessage %v", err, pooledErr)
		}
		if err != nil {
			return
		}
		defer Release(pooledMessage)
		encodedMessage := Encode(m)
		roundTripped, err := Decode(envelope.Tag, encodedMessage)
		if err != nil || !bytes.Equal(Encode(roundTripped), encodedMessage) {
			t.Fatalf("a %T does not survive a round trip (%v)", m, err)
		}
		if !bytes.Equal(Encode(pooledMessage), encodedMessage) {
			t.Fatalf("a pooled %T encodes as %x, expected %x", m, Encode(pooledMessage), encodedMessage)
		}
	})
}

func readTotalAllocation() int {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.TotalAlloc)
}

// populateFields sets every field, so that the seeds follow the schema. The depth bounds recursive types.
func populateFields(v reflect.Value, depth int) {
	switch kind := v.Kind(); {
	case !v.CanSet():
	case v.CanInt():
		v.SetInt(3)
	case v.CanUint():
		v.SetUint(3)
	case v.CanFloat():
		v.SetFloat(0.5)
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.String:
		v.SetString("a")
	case v.Type() == reflect.TypeFor[CustomAmounts]():
		v.Set(reflect.ValueOf(Resources{}.With("licence", 1).CustomAmounts))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			populateFields(v.Field(i), depth)
		}
	case kind == reflect.Pointer && depth > 0:
		v.Set(reflect.New(v.Type().Elem()))
		populateFields(v.Elem(), depth-1)
	case kind == reflect.Slice && depth > 1:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		populateFields(v.Index(0), depth-1)
		populateFields(v.Index(1), 1)
	}
}
