package modbus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/simonvetter/modbus"
)

var errNoConnection = errors.New("cannot connect")

// A pool lends connections to one server, each for one request at a time. It opens another only
// while all are in use, since devices take few.
type pool struct {
	address string
	timeout time.Duration
	slots   chan struct{} // one for each connection in use

	mu     sync.Mutex // guards all below
	idle   []*modbus.ModbusClient
	closed bool
}

// A request asks the server one thing. Only a read returns registers.
type request func(*modbus.ModbusClient) ([]uint16, error)

// ask makes a request. One that only reads is made again if the server had hung up on an idle connection.
func (p *pool) ask(ctx context.Context, unitID uint8, onlyReads bool, r request) ([]uint16, error) {
	select {
	case p.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// The library cannot be interrupted, so a stop leaves this goroutine to end at its timeout.
	var registers []uint16
	done := make(chan error, 1)
	go func() {
		defer func() { <-p.slots }()
		idle := p.take()
		var err error
		registers, err = p.exchange(idle, unitID, r)
		if idle != nil && onlyReads && err != nil && !isException(err) && !errors.As(err, new(modbus.Error)) {
			registers, err = p.exchange(nil, unitID, r)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return registers, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// exchange dials if it is given no connection. After any fault but an exception it hangs up, since
// the library would take the rest of a late or broken reply for the start of the next.
func (p *pool) exchange(client *modbus.ModbusClient, unitID uint8, r request) (_ []uint16, err error) {
	if client == nil {
		client, err = modbus.NewClient(&modbus.ClientConfiguration{URL: "tcp://" + p.address, Timeout: p.timeout, Logger: log.New(io.Discard, "", 0)})
		if err == nil {
			err = client.Open()
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errNoConnection, err)
		}
	}
	_ = client.SetUnitId(unitID) // it never fails
	registers, err := r(client)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed && (err == nil || isException(err)) {
		p.idle = append(p.idle, client)
	} else {
		_ = client.Close()
	}
	return registers, err
}

func (p *pool) take() (client *modbus.ModbusClient) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		client, p.idle = p.idle[last], p.idle[:last]
	}
	return client
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, client := range p.idle {
		_ = client.Close()
	}
	p.idle, p.closed = nil, true
}

func (p *pool) read(ctx context.Context, unitID uint8, t table, address, count int) ([]uint16, error) {
	return p.ask(ctx, unitID, true, func(client *modbus.ModbusClient) ([]uint16, error) {
		readBits := client.ReadCoils
		switch t {
		case holdings:
			return client.ReadRegisters(uint16(address), uint16(count), modbus.HOLDING_REGISTER)
		case inputs:
			return client.ReadRegisters(uint16(address), uint16(count), modbus.INPUT_REGISTER)
		case discretes:
			readBits = client.ReadDiscreteInputs
		}
		bits, err := readBits(uint16(address), uint16(count))
		registers := make([]uint16, len(bits))
		for i, on := range bits {
			if on {
				registers[i] = 1
			}
		}
		return registers, err
	})
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// isAbsent reports whether an exception is about the whole unit, and not about the request.
func isAbsent(err error) bool {
	return isAny(err, modbus.ErrGWPathUnavailable, modbus.ErrGWTargetFailedToRespond, modbus.ErrServerDeviceBusy)
}

func isIllegal(err error) bool {
	return isAny(err, modbus.ErrIllegalFunction, modbus.ErrIllegalDataAddress, modbus.ErrIllegalDataValue)
}

func isException(err error) bool {
	return isIllegal(err) || isAbsent(err) || isAny(err, modbus.ErrServerDeviceFailure, modbus.ErrAcknowledge, modbus.ErrMemoryParityError) ||
		strings.HasPrefix(err.Error(), "unknown exception code")
}

// explain puts the library's error in an operator's words.
func (p *pool) explain(err error) error {
	switch {
	case isException(err):
		return fmt.Errorf("the device answers with the exception \"%w\"", err)
	case errors.Is(err, modbus.ErrRequestTimedOut):
		return fmt.Errorf("no answer within %v; check the device and its unit_id", p.timeout)
	case errors.As(err, new(modbus.Error)):
		return fmt.Errorf("its answer is short, or is not Modbus TCP: %w", err)
	case isAny(err, io.EOF, io.ErrUnexpectedEOF):
		return errors.New("the device hung up")
	}
	return err
}
