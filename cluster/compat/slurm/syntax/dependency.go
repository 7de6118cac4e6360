package syntax

import (
	"errors"
	"fmt"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

// Dependencies is the argument of --dependency. All of its conditions must hold.
type Dependencies struct {
	AfterOK, AfterNotOK, AfterAny, AfterCorresponding []client.AppID
	// IsSingleton waits for the user's earlier jobs that have the same name.
	IsSingleton bool
}

// ParseDependencies parses TYPE:ID[:ID...][,TYPE:ID...]. A bare id means afterany.
func ParseDependencies(dependencyText string) (Dependencies, error) {
	var dependencies Dependencies
	if dependencyText == "" || dependencyText == "0" {
		return dependencies, nil
	}
	if strings.Contains(dependencyText, "?") {
		return dependencies, errors.New(`alternatives with "?" are not supported`)
	}
	list := &dependencies.AfterAny
	for condition := range strings.SplitSeq(dependencyText, ",") {
		conditionType, idList, _ := strings.Cut(condition, ":")
		switch strings.ToLower(conditionType) {
		case "singleton":
			dependencies.IsSingleton = true
			continue
		case "afterok":
			list = &dependencies.AfterOK
		case "afternotok":
			list = &dependencies.AfterNotOK
		case "afterany":
			list = &dependencies.AfterAny
		case "aftercorr":
			list = &dependencies.AfterCorresponding
		case "after", "afterburstbuffer", "expand":
			return dependencies, fmt.Errorf(
				"the type %s is not supported; use afterok, afternotok, afterany, aftercorr or singleton", conditionType)
		default:
			idList = condition // The ids continue the preceding condition.
		}
		for idText := range strings.SplitSeq(idList, ":") {
			reference, err := ParseJobReference(idText)
			if err != nil {
				return dependencies, err
			}
			if reference.Indices != nil || reference.Step != "" {
				return dependencies, fmt.Errorf("a dependency on %s is not supported; name the whole job %s",
					reference, reference.Job)
			}
			*list = append(*list, reference.Job.GetAppID())
		}
	}
	return dependencies, nil
}
