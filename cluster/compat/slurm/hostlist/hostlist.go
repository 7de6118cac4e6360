// Package hostlist converts between lists of host names and Slurm's notation for them, such as node[01-04,07].
package hostlist

import (
	"fmt"
	"strconv"
	"strings"
)

// MaxHosts is the maximum number of names that one expression may expand to.
const MaxHosts = 1 << 18

// maxDigits keeps every numeric suffix within the range of an int.
const maxDigits = 18

// ExpandHosts returns the names in expression, in order. Commas and white space separate its elements.
func ExpandHosts(expression string) ([]string, error) {
	var hosts []string
	elementStart, isInBrackets := 0, false
	for index, character := range []byte(expression + ",") {
		switch character {
		case '[', ']':
			if isInBrackets == (character == '[') {
				return nil, fmt.Errorf("invalid host list %.200q: unbalanced brackets", expression)
			}
			isInBrackets = !isInBrackets
		case ',', ' ', '\t', '\r', '\n':
			if isInBrackets {
				continue
			}
			names, err := expandElement(expression[elementStart:index], MaxHosts-len(hosts))
			if err != nil {
				return nil, fmt.Errorf("invalid host list %.200q: %w", expression, err)
			}
			hosts = append(hosts, names...)
			elementStart = index + 1
		}
	}
	if isInBrackets {
		return nil, fmt.Errorf("invalid host list %.200q: unbalanced brackets", expression)
	}
	return hosts, nil
}

// expandElement expands an element with balanced brackets to at most limit names.
func expandElement(element string, limit int) ([]string, error) {
	if element == "" {
		return nil, nil
	}
	names := []string{""}
	for element != "" {
		literal, remainder, hasBrackets := strings.Cut(element, "[")
		ranges, remainder, _ := strings.Cut(remainder, "]")
		element = remainder
		numbers := []string{""}
		if hasBrackets {
			var err error
			numbers, err = expandRanges(ranges, limit/len(names))
			if err != nil {
				return nil, err
			}
		}
		product := make([]string, 0, len(names)*len(numbers))
		for _, name := range names {
			for _, number := range numbers {
				product = append(product, name+literal+number)
			}
		}
		names = product
	}
	return names, nil
}

func expandRanges(ranges string, limit int) ([]string, error) {
	var numbers []string
	for rangeText := range strings.SplitSeq(ranges, ",") {
		lowText, highText, isRange := strings.Cut(rangeText, "-")
		if !isRange {
			highText = lowText
		}
		lowerBound, lowErr := strconv.ParseUint(lowText, 10, 62)
		upperBound, highErr := strconv.ParseUint(highText, 10, 62)
		if lowErr != nil || highErr != nil || lowerBound > upperBound {
			return nil, fmt.Errorf("%.40q is not a number or an ascending range", rangeText)
		}
		if int64(upperBound-lowerBound) >= int64(limit-len(numbers)) {
			return nil, fmt.Errorf("it has more than %d hosts", MaxHosts)
		}
		for number := lowerBound; number <= upperBound; number++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(lowText), number))
		}
	}
	return numbers, nil
}

// CompressHosts returns an expression that expands to hosts, in the same order.
func CompressHosts(hosts []string) string {
	var elements []string
	for len(hosts) > 0 {
		prefix, _ := splitNumericSuffix(hosts[0])
		var numbers []string
		for _, host := range hosts {
			hostPrefix, number := splitNumericSuffix(host)
			if hostPrefix != prefix || number == "" {
				break
			}
			numbers = append(numbers, number)
		}
		if len(numbers) < 2 {
			elements = append(elements, hosts[0])
		} else {
			elements = append(elements, prefix+"["+compressNumbers(numbers)+"]")
		}
		hosts = hosts[max(1, len(numbers)):]
	}
	return strings.Join(elements, ",")
}

func splitNumericSuffix(host string) (prefix, number string) {
	prefix = strings.TrimRight(host, "0123456789")
	if len(host)-len(prefix) > maxDigits {
		return host, ""
	}
	return prefix, host[len(prefix):]
}

func compressNumbers(numbers []string) string {
	var ranges []string
	for len(numbers) > 0 {
		firstNumber, _ := strconv.Atoi(numbers[0]) // splitNumericSuffix returns only valid numbers.
		length := 1
		for length < len(numbers) && numbers[length] == fmt.Sprintf("%0*d", len(numbers[0]), firstNumber+length) {
			length++
		}
		if length == 1 {
			ranges = append(ranges, numbers[0])
		} else {
			ranges = append(ranges, numbers[0]+"-"+numbers[length-1])
		}
		numbers = numbers[length:]
	}
	return strings.Join(ranges, ",")
}
