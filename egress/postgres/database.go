package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATE codes that are told apart.
const (
	codeUniqueViolation = "23505"
	codeDuplicateTable  = "42P07"
	codeDuplicateType   = "42710"
	codeLockTimeout     = "55P03"
)

func sqlState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// A database is a connection, for one goroutine at a time.
type database struct {
	cfg      *Config
	conn     *pgconn.PgConn
	socket   net.Conn // which any goroutine may close
	cursors  string   // the cursors' table, as SQL
	prepared map[string]bool
}

func connect(ctx context.Context, cfg *Config) (*database, error) {
	settings, err := cfg.connection()
	if err != nil {
		return nil, err
	}
	conn, err := pgconn.ConnectConfig(ctx, settings)
	if strings.HasPrefix(sqlState(err), "28") {
		return nil, fmt.Errorf("postgres refused the login; check the user, the password and pg_hba.conf: %w", err)
	} else if err != nil {
		return nil, err
	}
	return &database{cfg: cfg, conn: conn, socket: conn.Conn(), prepared: map[string]bool{}}, nil
}

func (db *database) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = db.conn.Close(ctx)
}

// exec runs statements that have no parameters.
func (db *database) exec(ctx context.Context, sql string) error {
	return db.conn.Exec(ctx, sql).Close()
}

// query returns the first value of the first row as text, or nil.
func (db *database) query(ctx context.Context, sql string, params ...string) ([]byte, error) {
	values := make([][]byte, len(params))
	for i, param := range params {
		values[i] = []byte(param)
	}
	result := db.conn.ExecParams(ctx, sql, values, nil, nil, nil).Read()
	if result.Err != nil || len(result.Rows) == 0 {
		return nil, result.Err
	}
	return result.Rows[0][0], nil
}

// create makes a table, unless another session is quicker.
func (db *database) create(ctx context.Context, name, columns string) error {
	name = quote(name)
	if db.cfg.Schema != "" {
		name = quote(db.cfg.Schema) + "." + name
	}
	err := db.exec(ctx, "CREATE TABLE IF NOT EXISTS "+name+" ("+columns+")")
	if code := sqlState(err); code == codeUniqueViolation || code == codeDuplicateTable || code == codeDuplicateType {
		return nil
	}
	return err
}

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
