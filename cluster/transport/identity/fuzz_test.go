package identity

import (
	"strings"
	"testing"
	"time"
)

func FuzzCheckGrant(f *testing.F) {
	const salt = "2"
	id, now := &Identity{Secret: []byte("the cluster's secret")}, time.UnixMilli(1_800_000_000_000)
	validGrant := id.SignGrant(salt, now.Add(time.Hour))
	claim, signature, _ := strings.Cut(validGrant, ".")
	seeds := []string{
		validGrant, "", ".", "0" + validGrant, "+" + validGrant, strings.ToUpper(claim), claim, signature, salt,
		id.SignGrant(salt, now), id.SignGrant("", now.Add(time.Hour)),
	}
	for i, inputText := range seeds {
		f.Add(inputText, now.UnixMilli()+int64(i)-1)
	}
	f.Fuzz(func(t *testing.T, inputText string, expiryTime int64) {
		for _, grant := range []string{inputText, validGrant + inputText, inputText + "." + signature, claim + "." +
			inputText} {
			if err := id.CheckGrant(grant, salt, now); (err == nil) != (grant == validGrant) {
				t.Errorf("CheckGrant(%q) returned %v", grant, err)
			}
		}
		if err := id.CheckGrant(validGrant, inputText, now); (err == nil) != (inputText == salt) {
			t.Errorf("CheckGrant with salt %q returned %v", inputText, err)
		}
		if err := id.CheckGrant(id.SignGrant(inputText, time.UnixMilli(expiryTime)), inputText,
			now); (err == nil) != (expiryTime > now.UnixMilli()) {
			t.Errorf("CheckGrant with expiry %d returned %v", expiryTime, err)
		}
	})
}
