package scene

import (
	"io"
	"runtime"
	"sync"
)

const (
	chunkBytes = 128 << 10
	chunksHeld = 48 // by a rank that is not yet being written
	maxWorkers = 4  // more would only wait for the disk
)

// Sink takes one rank's part of a file. Append to Buf, and call Spill between events.
type Sink struct {
	Buf    []byte
	chunks chan []byte
	free   chan []byte
}

// Spill hands the buffer on once it is full.
func (k *Sink) Spill() {
	if len(k.Buf) >= chunkBytes {
		k.chunks <- k.Buf
		k.renew()
	}
}

func (k *Sink) renew() {
	select {
	case k.Buf = <-k.free:
	default:
		k.Buf = make([]byte, 0, chunkBytes+chunkBytes/8)
	}
}

// Stream formats the processes in parallel and writes them in order, in bounded memory.
func (s *Show) Stream(w io.Writer, format func(process int, k *Sink)) error {
	workers := min(runtime.GOMAXPROCS(0), maxWorkers)
	free := make(chan []byte, workers*(chunksHeld+2))
	var queue []*Sink
	var running sync.WaitGroup
	defer running.Wait()
	var err error
	for next := 0; ; queue = queue[1:] {
		for ; len(queue) < workers && next < len(s.Processes) && err == nil; next++ {
			k, rank := &Sink{chunks: make(chan []byte, chunksHeld), free: free}, next
			queue = append(queue, k)
			running.Go(func() {
				k.renew()
				format(rank, k)
				k.chunks <- k.Buf
				close(k.chunks)
			})
		}
		if len(queue) == 0 {
			return err
		}
		for chunk := range queue[0].chunks {
			if err == nil {
				_, err = w.Write(chunk)
			}
			select {
			case free <- chunk[:0]:
			default:
			}
		}
	}
}
