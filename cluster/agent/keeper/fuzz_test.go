//go:build linux

package keeper

import (
	"cmp"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func FuzzAccounts(f *testing.F) {
	const passwd = "root:x:0:0:root:/root:/bin/bash\nada:x:1000:100:Ada,,,:/home/ada:/bin/zsh\r\nada:x:1001:100:::\n"
	for _, key := range []string{"ada", "ad", "1001", "0", ""} {
		f.Add(passwd, key)
	}
	// None of these malformed entries may be parsed as uid 0.
	f.Add("ada:x::0:::\nada:x:-0:0:::\nada:x:4294967296:0:::\nada:x:0:0::\n+ada::::::\n", "ada")
	entry := regexp.MustCompile(`^([^:]*):[^:]*:([0-9]+):([0-9]+):[^:]*:([^:]*):([^:]*)$`)
	lookUpReference := func(inputText string, group int, key string) *account {
		for line := range strings.SplitSeq(inputText, "\n") {
			match := entry.FindStringSubmatch(strings.TrimSpace(line))
			if match == nil || match[group] != key {
				continue
			}
			uid, _ := strconv.ParseInt(match[2], 10, 64)
			gid, _ := strconv.ParseInt(match[3], 10, 64)
			if max(uid, gid) <= math.MaxUint32 {
				return &account{
					name: match[1], uid: int(uid), gid: int(gid),
					home: cmp.Or(match[4], "/"), shell: cmp.Or(match[5], "/bin/sh"),
				}
			}
		}
		return nil
	}
	f.Fuzz(func(t *testing.T, inputText, key string) {
		actual, expected := scanAccounts(inputText, nameColumn, key), lookUpReference(inputText, 1, key)
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("the name %q resolves to %+v, expected %+v", key, actual, expected)
		}
		actual, expected = scanAccounts(inputText, uidColumn, key), lookUpReference(inputText, 2, key)
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("the id %q resolves to %+v, expected %+v", key, actual, expected)
		}
	})
}
