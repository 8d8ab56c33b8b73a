package config

// A Path names a file or folder. The loader makes a relative one start at the
// config file's folder.
type Path string
