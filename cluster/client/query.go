package client

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// MaxPage is the maximum number of items in one page of a list.
const MaxPage = 1000

// queryBuilder builds the query parameters of a request, omitting zero values.
type queryBuilder url.Values

func (q queryBuilder) withString(name, value string) queryBuilder {
	if value != "" {
		q[name] = []string{value}
	}
	return q
}

func (q queryBuilder) withInt(name string, value int64) queryBuilder {
	if value == 0 {
		return q
	}
	return q.withString(name, strconv.FormatInt(value, 10))
}

func (q queryBuilder) withBool(name string, value bool) queryBuilder {
	if !value {
		return q
	}
	return q.withString(name, "true")
}

func (q queryBuilder) withTime(name string, t time.Time) queryBuilder {
	if t.IsZero() {
		return q
	}
	return q.withString(name, t.UTC().Format(time.RFC3339Nano))
}

func (q queryBuilder) build() url.Values { return url.Values(q) }

// escapePathSegment escapes name so that it stays one path segment, even if it is empty or consists of dots.
func escapePathSegment(name string) string {
	return strings.ReplaceAll(url.PathEscape(cmp.Or(name, " ")), ".", "%2E")
}

func (c *Client) put(ctx context.Context, path string, body any) error {
	return c.Do(ctx, Request{Method: http.MethodPut, Path: path, Body: body, Repeatable: true})
}

// iteratePages yields the items of each page. fetchPage must advance its query to the next page.
func iteratePages[Query, Item any](
	firstQuery Query, fetchPage func(*Query) (items []Item, hasMore bool, err error),
) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for q := firstQuery; ; {
			items, hasMore, err := fetchPage(&q)
			if err != nil {
				yield(*new(Item), err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if !hasMore {
				return
			}
		}
	}
}

// Collect returns the items of list as a slice: at most limit items, or all if limit is zero.
func Collect[Item any](list iter.Seq2[Item, error], limit int) ([]Item, error) {
	items := []Item{}
	for item, err := range list {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
		if len(items) == limit {
			break
		}
	}
	return items, nil
}
