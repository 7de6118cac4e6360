package webhdfs

import (
	"context"
	"io"
	"math"
	"net/http"
	"path"
	"strconv"

	"github.com/heddle-scheduler/heddle/cluster/compat/yarn/model"
	"github.com/heddle-scheduler/heddle/cluster/server/api"
	"github.com/heddle-scheduler/heddle/messages"
)

// reportedBlockBytes is HDFS's default block size. Clients require a positive value.
const reportedBlockBytes = 128 << 20

// ResolveFile returns the digest, size and modification time of the file that owner has staged at filePath, which is
// the decoded path of a webhdfs: or swebhdfs: URL. The error has CodeNotFound if no such file exists.
func ResolveFile(
	ctx context.Context, server *api.Server, owner messages.UserName, filePath string,
) (messages.StagedEntry, error) {
	list, err := queryPath(ctx, server, &messages.ListStagedPath{Owner: owner, Path: trimPath(filePath)})
	if err != nil {
		return messages.StagedEntry{}, err
	}
	if list.Entry.IsDirectory() {
		return messages.StagedEntry{}, messages.Invalid("%s is a directory; expected a file or an archive", filePath)
	}
	return list.Entry, nil
}

func queryPath(
	ctx context.Context, server *api.Server, query *messages.ListStagedPath,
) (*messages.StagedEntryList, error) {
	if err := query.Path.Check(); err != nil {
		return nil, err
	}
	return api.Ask[*messages.StagedEntryList](ctx, server, messages.Artifacts, query)
}

// buildFileStatus describes entry. pathSuffix is its name within a listing, and otherwise empty.
func buildFileStatus(entry *messages.StagedEntry, pathSuffix string) jsonObject {
	modifiedMillis := model.ConvertToMillis(entry.ModificationTime)
	status := jsonObject{
		"type": "FILE", "length": entry.ByteCount, "blockSize": reportedBlockBytes, "replication": 1,
		"modificationTime": modifiedMillis, "accessTime": modifiedMillis, "owner": entry.Owner, "group": entry.Owner,
		"permission": strconv.FormatUint(uint64(entry.Permission), 8), "pathSuffix": pathSuffix,
	}
	if entry.IsDirectory() {
		status["type"], status["blockSize"], status["replication"] = "DIRECTORY", 0, 0
	}
	return status
}

func (s *service) serveFileStatus(w http.ResponseWriter, r *request) error {
	list, err := queryPath(r.Context(), s.Server, &messages.ListStagedPath{Owner: r.caller.User, Path: r.path})
	if err == nil {
		writeJSON(w, http.StatusOK, jsonObject{"FileStatus": buildFileStatus(&list.Entry, "")})
	}
	return err
}

func (s *service) serveHomeDirectory(w http.ResponseWriter, r *request) error {
	writeJSON(w, http.StatusOK, jsonObject{"Path": "/user/" + r.caller.User})
	return nil
}

// serveDefaults reports that there is no trash, which Hadoop's shell checks before it deletes a path.
func (s *service) serveDefaults(w http.ResponseWriter, _ *request) error {
	const bufferBytes = 64 << 10
	writeJSON(w, http.StatusOK, jsonObject{"FsServerDefaults": jsonObject{
		"blockSize": reportedBlockBytes, "replication": 1, "trashInterval": 0, "encryptDataTransfer": false,
		"fileBufferSize": bufferBytes, "writePacketSize": bufferBytes, "bytesPerChecksum": bufferBytes,
		"checksumType": 0,
	}})
	return nil
}

// buildListing returns the FileStatuses object for a directory's children, or for a single file.
func (s *service) buildListing(r *request) (jsonObject, error) {
	query := &messages.ListStagedPath{Owner: r.caller.User, Path: r.path, IncludeChildren: true}
	list, err := queryPath(r.Context(), s.Server, query)
	if err != nil {
		return nil, err
	}
	statuses := []jsonObject{}
	if !list.Entry.IsDirectory() {
		statuses = append(statuses, buildFileStatus(&list.Entry, ""))
	}
	for index := range list.Children {
		child := &list.Children[index]
		statuses = append(statuses, buildFileStatus(child, path.Base(string(child.Path))))
	}
	return jsonObject{"FileStatuses": jsonObject{"FileStatus": statuses}}, nil
}

func (s *service) serveListing(w http.ResponseWriter, r *request) error {
	listing, err := s.buildListing(r)
	if err == nil {
		writeJSON(w, http.StatusOK, listing)
	}
	return err
}

// serveBatchListing returns the whole listing as one batch.
func (s *service) serveBatchListing(w http.ResponseWriter, r *request) error {
	listing, err := s.buildListing(r)
	if err == nil {
		writeJSON(w, http.StatusOK, jsonObject{
			"DirectoryListing": jsonObject{"partialListing": listing, "remainingEntries": 0},
		})
	}
	return err
}

// serveContent responds without the optional redirect.
func (s *service) serveContent(w http.ResponseWriter, r *request) error {
	offset, err := r.parseUnsigned("offset", 10, 0, math.MaxInt64)
	if err != nil {
		return err
	}
	length, err := r.parseUnsigned("length", 10, math.MaxInt64, math.MaxInt64)
	if err != nil {
		return err
	}
	file, err := ResolveFile(r.Context(), s.Server, r.caller.User, string(r.path))
	if err != nil {
		return err
	}
	if offset > file.ByteCount {
		return messages.Invalid("offset %d is past the end of %s, which has %d bytes", offset, r.path, file.ByteCount)
	}
	content, err := s.Artifacts.Open(r.Context(), file.Digest)
	if err != nil {
		return err
	}
	defer content.Close()
	length = min(length, file.ByteCount-offset)
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Length", strconv.FormatInt(length, 10))
	// After an error the client detects the short body.
	_, _ = io.Copy(w, io.NewSectionReader(content, offset, length))
	return nil
}
