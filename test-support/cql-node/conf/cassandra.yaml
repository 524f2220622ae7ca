cluster_name: stepwell
num_tokens: 1
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
listen_address: 127.0.0.1
rpc_address: 127.0.0.1
storage_port: $STORAGE_PORT
native_transport_port: $PORT
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters:
      - seeds: 127.0.0.1:$STORAGE_PORT
commitlog_sync: batch
auto_snapshot: false
hinted_handoff_enabled: false

concurrent_compactors: 1
memtable_flush_writers: 2
concurrent_reads: 8
concurrent_counter_writes: 2
concurrent_materialized_view_writes: 2
# Memtables are off the heap, because each table of each keyspace takes a megabyte from its first write.
memtable_allocation_type: offheap_objects
memtable_offheap_space: 512MiB
key_cache_size: 0MiB
counter_cache_size: 0MiB

# Tests keep the machine busy, and the client gives up after ten seconds anyway.
read_request_timeout: 10s
write_request_timeout: 10s
