package grpc

import (
	"sync"

	"sluice/ingress"
	"sluice/internal/budget"
	wire "sluice/internal/wire/grpc"
)

const (
	maxOwed  = 4096 // responses on a stream
	owedSize = 256  // about what one takes
	owedStep = budget.Allowance / owedSize
)

// An owed is a response, to be sent once its receipt is good.
type owed struct {
	receipt  ingress.Receipt
	response *wire.PublishResponse
}

// An ackQueue carries responses from the goroutine that submits to the one that answers.
// Unlike a channel it takes memory only for what it holds, and that is a loan.
type ackQueue struct {
	loan *budget.Loan

	mu      sync.Mutex
	changed sync.Cond
	waiting []owed
	count   int // of those waiting, and those being answered
	paid    int // how many the allowance and the loan are for
	closed  bool
}

func newAckQueue(loan *budget.Loan) *ackQueue {
	q := &ackQueue{loan: loan, paid: owedStep}
	q.changed.L = &q.mu
	return q
}

// add waits while the stream owes as much as it may.
func (q *ackQueue) add(ack owed) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.count == q.paid {
		if q.paid < maxOwed && q.loan.Grow(owedStep*owedSize) {
			q.paid += owedStep
		} else {
			q.changed.Wait()
		}
	}
	q.waiting = append(q.waiting, ack)
	q.count++
	q.changed.Broadcast()
}

func (q *ackQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}

// all yields the responses in order, until the queue is closed and empty.
func (q *ackQueue) all(yield func(owed) bool) {
	for acks := q.next(0); len(acks) > 0; acks = q.next(len(acks)) {
		for _, ack := range acks {
			if !yield(ack) {
				return
			}
		}
	}
}

// next notes how many have been answered, and waits for more.
func (q *ackQueue) next(answered int) []owed {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.count -= answered
	if q.count == 0 {
		q.loan.Release()
		q.paid = owedStep
	}
	q.changed.Broadcast()
	for len(q.waiting) == 0 && !q.closed {
		q.changed.Wait()
	}
	acks := q.waiting
	q.waiting = nil
	return acks
}
