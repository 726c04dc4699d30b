"""The job on Apache Flink."""
