package messages

import (
	"strings"
	"testing"
)

func TestMessageTextIncludesCustomAmounts(t *testing.T) {
	size := Resources{CustomAmounts: internAmounts(appendAmount(nil, "licence", 2))}
	if text := (&Grant{Size: size}).String(); !strings.Contains(text, "licence:2") {
		t.Errorf("the text is %q, expected it to contain licence:2", text)
	}
}
