package rest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/launch"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// quotedValue is a number or boolean that may be a JSON string, as in YARN's own examples.
type quotedValue[V any] struct{ value V }

func (q *quotedValue[V]) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(bytes.Trim(data, `"`), &q.value)
}

// oneOrMany is a JSON array that may also be written as a single element without brackets.
type oneOrMany[V any] []V

func (s *oneOrMany[V]) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	return json.Unmarshal(data, (*[]V)(s))
}

// tagList is {"tag": [...]}, or the value of "tag" alone.
type tagList oneOrMany[string]

func (t *tagList) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*oneOrMany[string])(t))
	}
	return json.Unmarshal(data, &struct{ Tag *oneOrMany[string] }{(*oneOrMany[string])(t)})
}

type submission struct {
	ID             string             `json:"application-id"`
	Name           string             `json:"application-name"`
	Type           string             `json:"application-type"`
	Tags           tagList            `json:"application-tags"`
	Queue          string             `json:"queue"`
	Priority       quotedValue[int32] `json:"priority"`
	Attempts       quotedValue[int32] `json:"max-app-attempts"`
	IsUnmanaged    quotedValue[bool]  `json:"unmanaged-AM"`
	KeepContainers quotedValue[bool]  `json:"keep-containers-across-application-attempts"`
	Label          string             `json:"app-node-label-expression"`
	MasterLabel    string             `json:"am-container-node-label-expression"`
	Resource       struct {
		Memory, VCores  quotedValue[int64]
		CustomResources struct {
			Entries oneOrMany[struct {
				Name  string
				Value quotedValue[int64]
			}] `json:"resourceInformation"`
		} `json:"resourceInformations"`
	} `json:"resource"`
	Container struct {
		Commands    struct{ Command oneOrMany[string] }
		Environment struct {
			Entry oneOrMany[launch.Variable]
		}
		LocalResources struct{ Entry oneOrMany[localResourceEntry] } `json:"local-resources"`
	} `json:"am-container-spec"`
}

type localResourceEntry struct {
	Key   string
	Value struct {
		Resource, Type string
		Timestamp      quotedValue[int64]
	}
}

func (e *localResourceEntry) parseResource() (launch.Resource, error) {
	source, err := url.Parse(e.Value.Resource)
	if err != nil || source.Path == "" {
		return launch.Resource{}, messages.Invalid("local resource %.200q has the source %.200q; expected a URL with a path",
			e.Key, e.Value.Resource)
	}
	return launch.Resource{
		Name: e.Key, Scheme: source.Scheme, Path: source.Path,
		ModificationTime: model.ConvertFromMillis(e.Value.Timestamp.value),
		Type:             cmp.Or(launch.ResourceType(strings.ToUpper(e.Value.Type)), launch.TypeFile),
	}, nil
}

func (b *submission) parseSubmission(id messages.AppID) (*launch.Submission, error) {
	result := &launch.Submission{
		ID: id, Name: b.Name, Type: b.Type, Queue: b.Queue, Tags: b.Tags, Priority: b.Priority.value,
		Attempts: b.Attempts.value, IsUnmanaged: b.IsUnmanaged.value, KeepContainers: b.KeepContainers.value,
		Label: b.Label, MasterLabel: b.MasterLabel,
		Size: client.Resources{CPU: float64(b.Resource.VCores.value), MemMiB: b.Resource.Memory.value},
		Master: launch.Context{
			Command: strings.Join(b.Container.Commands.Command, " "), Variables: b.Container.Environment.Entry,
		},
	}
	for _, customResource := range b.Resource.CustomResources.Entries {
		launch.AddNamedResource(&result.Size, customResource.Name, customResource.Value.value)
	}
	for _, entry := range b.Container.LocalResources.Entry {
		resource, err := entry.parseResource()
		if err != nil {
			return nil, err
		}
		result.Master.Resources = append(result.Master.Resources, resource)
	}
	return result, nil
}

func (s *service) handleSubmit(r *http.Request) (any, error) {
	var body submission
	if err := readJSON(r, &body); err != nil {
		return nil, err
	}
	id, err := s.ID.ParseApplicationID(body.ID)
	if err != nil {
		return nil, messages.Invalid("application-id %.100q was not issued by POST %s/apps/new-application; request an ID there first",
			body.ID, basePath)
	}
	application, err := body.parseSubmission(id)
	if err != nil {
		return nil, err
	}
	launcher := launch.Service{Cluster: s.Cluster}
	if err := launcher.Submit(r.Context(), api.GetCaller(r.Context()), getRequestedUser(r), application); err != nil {
		return nil, err
	}
	return acceptedResponse{location: buildURL(r, basePath+"/apps/"+s.ID.FormatApplicationID(id))}, nil
}

// getRequestedUser returns the user name specified in r. Only an admin may specify a user other than the token's owner.
func getRequestedUser(r *http.Request) string {
	query := r.URL.Query()
	if isToken(query.Get(userNameParameter)) {
		return query.Get("doAs")
	}
	return cmp.Or(query.Get("doAs"), query.Get(userNameParameter))
}

func (s *service) handleNewApplication(r *http.Request) (any, error) {
	maxCapability, err := s.GetMaximumCapability(r.Context())
	if err != nil {
		return nil, err
	}
	reserveResponse, err := api.Ask[*messages.Submitted](r.Context(), s.Server, messages.Apps,
		&messages.ReserveID{User: api.GetCaller(r.Context()).User})
	if err != nil {
		return nil, err
	}
	return jsonObject{
		"application-id":              s.ID.FormatApplicationID(reserveResponse.App),
		"maximum-resource-capability": newResource(maxCapability),
	}, nil
}
