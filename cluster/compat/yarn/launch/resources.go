package launch

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/webhdfs"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// ResourceType is YARN's name for the way in which a local resource is provided.
type ResourceType string

// The supported values of ResourceType.
const (
	TypeFile    ResourceType = "FILE"
	TypeArchive ResourceType = "ARCHIVE"
)

// Resource is a file that the node links into a container's working directory.
type Resource struct {
	// Name is the path of the link, relative to the working directory.
	Name string
	// Scheme and Path are the parts of the source's URL.
	Scheme, Path string
	Type         ResourceType
	// ModificationTime is the modification time that the source must have. Zero disables the check.
	ModificationTime messages.Time
}

// archiveSuffixes maps the suffix of an archive's path to its format.
var archiveSuffixes = map[string]messages.UploadFormat{
	".jar": messages.UploadZip, ".zip": messages.UploadZip,
	".tar": messages.UploadTar, ".tar.gz": messages.UploadTarGzip, ".tgz": messages.UploadTarGzip,
}

// getFormat selects the format as a NodeManager does: every file is executable, and an archive with an unknown suffix
// is a file.
func (r *Resource) getFormat() messages.UploadFormat {
	for suffix, format := range archiveSuffixes {
		if r.Type == TypeArchive && strings.HasSuffix(strings.ToLower(r.Path), suffix) {
			return format
		}
	}
	return messages.UploadExecutable
}

// resourceScope determines the staged files that a launch context may use.
type resourceScope struct {
	owner messages.UserName
	// master is the job whose master has sent the launch context, or zero for a submission.
	master messages.AppID
	// jobUploads are the uploads with which that job was submitted.
	jobUploads []messages.Upload
}

// resolveResources converts resources to uploads. A staged file that scope.jobUploads already contain keeps that
// content, so a job does not depend on its staging directory once it is submitted.
func (s *Service) resolveResources(
	ctx context.Context, scope resourceScope, resources []Resource,
) ([]messages.Upload, error) {
	if len(resources) > messages.MaxUploads {
		return nil, messages.Fail(messages.CodeLimit, "the container has %d local resources (limit %d); "+
			"put them in an archive", len(resources), messages.MaxUploads)
	}
	uploads := make([]messages.Upload, len(resources))
	for i := range resources {
		upload, err := s.resolveResource(ctx, scope, &resources[i])
		if err != nil {
			return nil, fmt.Errorf("local resource %.200q: %w", resources[i].Name, err)
		}
		uploads[i] = upload
	}
	slices.SortFunc(uploads, func(a, b messages.Upload) int { return strings.Compare(a.Name, b.Name) })
	return uploads, nil
}

func (s *Service) resolveResource(ctx context.Context, scope resourceScope, resource *Resource) (messages.Upload, error) {
	upload := messages.Upload{Name: resource.Name, Format: resource.getFormat()}
	if resource.Type != TypeFile && resource.Type != TypeArchive {
		return upload, messages.Invalid("Heddle does not support the resource type %.50q; use %s or %s",
			resource.Type, TypeFile, TypeArchive)
	}
	switch strings.ToLower(resource.Scheme) {
	case "file", "":
		upload.NodePath, upload.ModificationTime = resource.Path, resource.ModificationTime
		return upload, nil
	case "webhdfs", "swebhdfs":
	default:
		return upload, messages.Invalid("Heddle does not support the scheme %.50q; use a file: path that every node "+
			"can read, or stage the file through Heddle's WebHDFS, as `heddle yarn-env` configures", resource.Scheme)
	}
	upload.Source = fmt.Sprintf("webhdfs:%s#%d", resource.Path, model.ConvertToMillis(resource.ModificationTime))
	hasSameSource := func(jobUpload messages.Upload) bool { return jobUpload.Source == upload.Source }
	if index := slices.IndexFunc(scope.jobUploads, hasSameSource); index >= 0 {
		upload.Digest, upload.ByteCount = scope.jobUploads[index].Digest, scope.jobUploads[index].ByteCount
		return upload, nil
	}
	if err := webhdfs.CheckMasterAccess(s.ID, scope.master, messages.StagingPath(resource.Path)); err != nil {
		return upload, err
	}
	return upload, s.resolveStagedFile(ctx, scope.owner, resource, &upload)
}

// resolveStagedFile sets the content of upload to that of the file in owner's staging namespace.
func (s *Service) resolveStagedFile(
	ctx context.Context, owner messages.UserName, resource *Resource, upload *messages.Upload,
) error {
	file, err := webhdfs.ResolveFile(ctx, s.Server, owner, resource.Path)
	switch {
	case api.HasCode(err, messages.CodeNotFound):
		return messages.Invalid("%.200q is not a staged file of user %s on this cluster", resource.Path, owner)
	case err != nil:
		return err
	case resource.ModificationTime != 0 && resource.ModificationTime != file.ModificationTime:
		return messages.Invalid("%.200q has changed: its modification time is %d, expected %d", resource.Path,
			model.ConvertToMillis(file.ModificationTime), model.ConvertToMillis(resource.ModificationTime))
	}
	upload.Digest, upload.ByteCount = file.Digest, file.ByteCount
	return nil
}
