# On Debian: apt install g++ pkg-config libgrpc++-dev libprotobuf-dev protobuf-compiler-grpc
BUILD ?= build
PROTO := ../../proto

$(BUILD)/client: client.cc $(PROTO)/csilink/v1/csilink.proto
	mkdir -p $(BUILD)
	protoc -I$(PROTO) --cpp_out=$(BUILD) --grpc_out=$(BUILD) \
		--plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) csilink/v1/csilink.proto
	$(CXX) -std=c++20 -I$(BUILD) client.cc $(BUILD)/csilink/v1/*.cc -o $@ \
		$$(pkg-config --cflags --libs grpc++ protobuf)
