package main

import (
	"bytes"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// releaseCode unmaps the pages of the program's file. Every library's initializer has run,
// used or not, and the kernel has mapped the neighbours of each page that those touched.
// What the gateway goes on using comes back from the page cache.
func releaseCode() error {
	maps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		return err
	}
	var start, end uintptr
	var readOnlyFile bool
	for line := range bytes.Lines(maps) {
		switch words := bytes.Fields(line); {
		case len(words) >= 5 && !bytes.HasSuffix(words[0], []byte(":")):
			_, err := fmt.Sscanf(string(words[0]), "%x-%x", &start, &end)
			readOnlyFile = err == nil && !bytes.Contains(words[1], []byte("w")) && string(words[4]) != "0"
		// A mapping with anonymous pages has been relocated or patched, and the file cannot bring that back.
		case readOnlyFile && len(words) == 3 && string(words[0]) == "Anonymous:" && string(words[1]) == "0":
			if _, _, errno := unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED); errno != 0 {
				return os.NewSyscallError("madvise", errno)
			}
		}
	}
	return nil
}
