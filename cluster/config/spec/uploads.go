package spec

import (
	"cmp"
	"slices"
	"strings"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/messages"
)

// uploadFormats is indexed by messages.UploadFormat.
var uploadFormats = []client.UploadFormat{
	messages.UploadFile: client.FormatFile, messages.UploadExecutable: client.FormatExecutable,
	messages.UploadTar: client.FormatTar, messages.UploadTarGzip: client.FormatTarGzip,
	messages.UploadZip: client.FormatZip,
}

// placeholderDigest lets a client validate a job whose local files it has not read yet. A local path never reaches the
// server.
var placeholderDigest = messages.ArtifactDigest(strings.Repeat("0", 64))

// BuildUploads converts uploads. The one whose name is script is executable by default.
func BuildUploads(uploads []client.Upload, script string) ([]messages.Upload, error) {
	var result []messages.Upload
	for _, upload := range uploads {
		name := upload.GetName()
		defaultFormat := client.FormatFile
		if name == script {
			defaultFormat = client.FormatExecutable
		}
		format := slices.Index(uploadFormats, cmp.Or(upload.Format, defaultFormat))
		if format < 0 {
			return nil, messages.Invalid("upload %.200q has the unknown format %.100q; expected one of %s",
				name, upload.Format, messages.FormatList(uploadFormats))
		}
		convertedUpload := messages.Upload{
			Name: name, Digest: messages.ArtifactDigest(upload.Digest), ByteCount: upload.Bytes,
			Format: messages.UploadFormat(format), NodePath: upload.NodePath,
		}
		if upload.Path != "" {
			convertedUpload.Digest = placeholderDigest
		}
		result = append(result, convertedUpload)
	}
	return result, nil
}

// addUploads sets the uploads and the script of process from job.
func addUploads(process *messages.Process, job *client.Job) (err error) {
	process.Uploads, err = BuildUploads(job.Uploads, job.Script)
	if err != nil {
		return err
	}
	if job.Script == "" {
		return nil
	}
	if len(job.Commands) > 0 {
		return messages.Invalid("the job has both --script and --commands; pass only one of them")
	}
	process.IsScript, process.Command = true, append([]string{job.Script}, job.Command...)
	return nil
}

// ConvertUploads sets the uploads, the script and the command of job from process.
func ConvertUploads(job *client.Job, process *messages.Process) {
	for i := range process.Uploads {
		upload := &process.Uploads[i]
		job.Uploads = append(job.Uploads, client.Upload{
			Name: upload.Name, Digest: client.Digest(upload.Digest), Bytes: upload.ByteCount,
			Format: uploadFormats[upload.Format], NodePath: upload.NodePath,
		})
	}
	if process.IsScript {
		job.Script, job.Command = process.Command[0], process.Command[1:]
	}
}
