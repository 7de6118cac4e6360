package client

import (
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"

	"github.com/heddle-scheduler/heddle/messages"
)

// NextPageHeader is the response header with the cursor of the next page of GET /v1/apps/summaries.
const NextPageHeader = "Heddle-Next-Page"

// StreamApps is like Apps, and is the fastest way to list many jobs: it reads large pages in a binary encoding. It
// ignores q.Limit.
func (c *Client) StreamApps(ctx context.Context, q AppQuery) iter.Seq2[App, error] {
	return func(yield func(App, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var list messages.AppList
		for waitForPage := c.prefetchSummaries(ctx, q); waitForPage != nil; {
			page, err := waitForPage()
			waitForPage = nil
			if err == nil && page.nextCursor != "" {
				nextQuery := q
				nextQuery.Before = page.nextCursor
				waitForPage = c.prefetchSummaries(ctx, nextQuery)
			}
			if err == nil {
				err = page.decodeInto(&list)
			}
			if err != nil {
				yield(App{}, err)
				return
			}
			for index := range list.Apps {
				if !yield(ConvertApp(&list.Apps[index]), nil) {
					return
				}
			}
		}
	}
}

const summariesPath = "/v1/apps/summaries"

// summaryPage is an encoded messages.AppList. nextCursor is empty on the last page.
type summaryPage struct {
	body       []byte
	nextCursor AppID
}

// decodeInto reuses the memory of list.Apps.
func (p summaryPage) decodeInto(list *messages.AppList) error {
	list.Apps = list.Apps[:0]
	if err := list.Unmarshal(p.body); err != nil {
		return fmt.Errorf("cannot decode the response to GET %s: %w", summariesPath, err)
	}
	return nil
}

// prefetchSummaries requests a page in the background, so that the server builds it while the previous one is decoded.
func (c *Client) prefetchSummaries(ctx context.Context, q AppQuery) (waitForPage func() (summaryPage, error)) {
	request := Request{Path: summariesPath, Query: q.buildFilters().build()}
	return startInBackground(func() (page summaryPage, err error) {
		err = c.sendWithRetry(ctx, request, func(response *http.Response) (err error) {
			defer response.Body.Close()
			page.nextCursor = AppID(response.Header.Get(NextPageHeader))
			page.body, err = io.ReadAll(response.Body)
			if err != nil {
				return newNoResponseError(err)
			}
			return nil
		})
		return page, err
	})
}
