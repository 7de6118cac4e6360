//go:build linux

package keeper

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/diskcache"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/uploadcache"
	"github.com/heddle-scheduler/heddle/messages"
)

// boundedCache is the upload cache or the image cache.
type boundedCache interface {
	SetMaxBytes(maxBytes int64)
	Close(removeEntries bool)
}

// lazyCache opens a cache at its first use, so that a node that never needs it has no cache directory.
type lazyCache[Cache boundedCache] struct {
	// contentName is "upload" or "image".
	contentName     string
	keeperDirectory string
	// readSettings returns the configured parent directory, which may be empty, and the size limit.
	readSettings func(*messages.KeeperSettings) (parentDirectory string, maxBytes int64)
	openCache    func(path string, maxBytes int64) (Cache, error)

	// openedPath is nil until the cache is open.
	openedPath atomic.Pointer[string]

	mu     sync.Mutex
	cache  Cache
	isOpen bool
}

func newUploadCache(keeperDirectory string) *lazyCache[*uploadcache.Cache] {
	return &lazyCache[*uploadcache.Cache]{
		contentName: "upload", keeperDirectory: keeperDirectory, openCache: uploadcache.Open,
		readSettings: func(settings *messages.KeeperSettings) (string, int64) {
			return settings.UploadCacheDir, cmp.Or(settings.UploadCacheBytes, DefaultUploadCacheBytes)
		},
	}
}

func newImageCache(keeperDirectory string) *lazyCache[*image.Store] {
	return &lazyCache[*image.Store]{
		contentName: "image", keeperDirectory: keeperDirectory,
		openCache: func(path string, maxBytes int64) (*image.Store, error) {
			return image.Open(image.Options{
				Path: path, MaxBytes: maxBytes, PathFlag: "--image-cache-dir", MaxBytesFlag: "--image-cache",
			})
		},
		readSettings: func(settings *messages.KeeperSettings) (string, int64) {
			return settings.ImageCacheDir, cmp.Or(settings.ImageCacheBytes, DefaultImageCacheBytes)
		},
	}
}

// getCache returns the cache. The settings of the first successful call select its directory.
func (l *lazyCache[Cache]) getCache(settings *messages.KeeperSettings) (Cache, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, maxBytes := l.readSettings(settings)
	if l.isOpen {
		l.cache.SetMaxBytes(maxBytes)
		return l.cache, nil
	}
	path, err := l.chooseDirectory(settings)
	if err != nil {
		return l.cache, fmt.Errorf("cannot create the %s cache: %w", l.contentName, err)
	}
	l.cache, err = l.openCache(path, maxBytes)
	l.isOpen = err == nil
	if l.isOpen {
		l.openedPath.Store(&path)
	}
	return l.cache, err
}

// openIfPresent opens a cache that an earlier keeper has left, which removes its incomplete entries.
func (l *lazyCache[Cache]) openIfPresent(settings *messages.KeeperSettings) {
	if _, err := os.Stat(l.getPreferredPath(settings)); err == nil {
		_, _ = l.getCache(settings) // The first task that needs the cache reports the error.
	}
}

// getBaseName returns the name of the cache's directory within a configured parent directory.
func (l *lazyCache[Cache]) getBaseName() string { return "heddle-" + l.contentName + "s" }

// getPreferredPath returns the cache's path, which all keeper generations share.
func (l *lazyCache[Cache]) getPreferredPath(settings *messages.KeeperSettings) string {
	if parentDirectory, _ := l.readSettings(settings); parentDirectory != "" {
		return filepath.Join(parentDirectory, l.getBaseName())
	}
	return getGenerationSuffixPattern().ReplaceAllString(l.keeperDirectory, "") + "-" + l.contentName + "s"
}

// getPath returns the cache's actual path. A task's account may be unable to resolve a symlink at the preferred path.
func (l *lazyCache[Cache]) getPath(settings *messages.KeeperSettings) string {
	if path := l.openedPath.Load(); path != nil {
		return *path
	}
	return l.getPreferredPath(settings)
}

// chooseDirectory returns the preferred path, unless that is a default that the tasks' accounts cannot access. The cache
// is then in the temporary directory, and the preferred path is a symlink by which later keepers find it.
func (l *lazyCache[Cache]) chooseDirectory(settings *messages.KeeperSettings) (string, error) {
	path := l.getPreferredPath(settings)
	if parentDirectory, _ := l.readSettings(settings); parentDirectory != "" {
		return path, nil
	}
	target, err := os.Readlink(path)
	if err == nil && diskcache.IsOwnDirectory(target) {
		return target, nil
	}
	if err == nil {
		os.Remove(path)
	}
	usesOtherAccounts := os.Getuid() == 0 && !settings.RunsAsSelf
	if !usesOtherAccounts || isWorldSearchable(filepath.Dir(path)) {
		return path, nil
	}
	if err := os.RemoveAll(path); err != nil {
		return "", err
	}
	target, err = os.MkdirTemp(settings.TempDir, l.getBaseName()+"-")
	if err != nil {
		return "", err
	}
	return target, os.Symlink(target, path)
}

// isWorldSearchable reports whether every account may traverse the absolute path dir.
func isWorldSearchable(dir string) bool {
	info, err := os.Stat(dir)
	return err == nil && info.Mode()&0o001 != 0 && (dir == "/" || isWorldSearchable(filepath.Dir(dir)))
}

// closeCache closes the cache if it is open. If removeEntries is true, it deletes the entries.
func (l *lazyCache[Cache]) closeCache(removeEntries bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isOpen {
		l.cache.Close(removeEntries)
	}
}

// listHiddenDirectories returns the directories that no mount of an image may expose.
func (k *keeper) listHiddenDirectories(settings *messages.KeeperSettings) []string {
	return []string{
		cmp.Or(os.Getenv(dataDirectoryVariable), k.dir),
		k.uploadCache.getPath(settings), k.imageCache.getPath(settings),
	}
}
