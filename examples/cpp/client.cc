// A csilink client, built from the .proto alone.
//
//   make -C examples/cpp && examples/cpp/build/client examples/cpp/golden.txt [UE [BS [RANK]]]
//
// It checks the golden vectors, then the gain on synthetic FDD channels, and then follows moving
// users in streams. RANK is 1, 2 or auto.

#include <grpcpp/grpcpp.h>

#include <bit>
#include <chrono>
#include <complex>
#include <cstring>
#include <fstream>
#include <iostream>
#include <numbers>
#include <random>
#include <vector>

#include "csilink/v1/csilink.grpc.pb.h"

namespace pb = csilink::v1;
using Values = std::vector<std::complex<float>>;  // Row-major.
static_assert(std::endian::native == std::endian::little, "The wire is little-endian.");

constexpr unsigned kSubbands = 13, kUeAntennas = 2, kPorts = 32, kUsers = 20;

void Require(bool condition, const std::string& message) {
  if (!condition) throw std::runtime_error(message);
}

// Stores one sample of a downlink or an uplink: [sample, subband, ue_antenna, bs_antenna].
void FillTensor(pb::Tensor* tensor, const Values& values) {
  for (unsigned size : {1u, kSubbands, kUeAntennas, kPorts}) tensor->add_shape(size);
  tensor->set_data(values.data(), values.size() * sizeof(values[0]));
}

// Returns a tensor's values. A precoder is [sample, subband, bs_antenna, layer].
Values ReadTensor(const pb::Tensor& tensor) {
  Values values(tensor.data().size() / sizeof(values[0]));
  std::memcpy(values.data(), tensor.data().data(), tensor.data().size());
  return values;
}

// The connections to a UE service and a BS service.
class Link {
 public:
  Link(const std::string& ue, const std::string& bs)
      : ue_(pb::UeService::NewStub(OpenChannel(ue))),
        bs_(pb::BsService::NewStub(OpenChannel(bs))) {}

  // Runs one round of feedback. `report` names the codec, and may hold a rank, an SNR and a stream.
  // The default cell is ula32. An empty uplink is not sounded.
  pb::ReportResponse RunFeedback(pb::ReportRequest report, const Values& h_dl, const Values& h_ul) {
    if (!h_ul.empty()) {
      pb::SoundRequest sound;
      sound.set_codec(report.codec());
      FillTensor(sound.mutable_uplink(), h_ul);
      report.set_sounding_id(Call(*bs_, &pb::BsService::Stub::Sound, sound).sounding_id());
    }
    FillTensor(report.mutable_downlink(), h_dl);
    auto response = Call(*ue_, &pb::UeService::Stub::Report, report);
    Require(response.status(0) == pb::SAMPLE_STATUS_OK, pb::SampleStatus_Name(response.status(0)));
    return response;
  }

 private:
  static std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address) {
    grpc::ChannelArguments options;
    options.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    options.SetMaxReceiveMessageSize(8 << 20);
    return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), options);
  }

  template <class Stub, class Request, class Response>
  static Response Call(Stub& stub,
                       grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                       const Request& request) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
    Response response;
    grpc::Status status = (stub.*method)(&context, request, &response);
    Require(status.ok(), status.error_message());
    return response;
  }

  std::unique_ptr<pb::UeService::Stub> ue_;
  std::unique_ptr<pb::BsService::Stub> bs_;
};

pb::ReportRequest MakeRequest(const std::string& codec, const std::string& rank = "1") {
  Require(rank == "1" || rank == "2" || rank == "auto", "RANK must be 1, 2 or auto, got " + rank);
  pb::ReportRequest request;
  request.set_codec(codec);
  if (rank == "auto")
    request.set_auto_rank(true);
  else
    request.set_rank(std::stoi(rank));
  request.add_snr_db(0);  // For the CQI, and for the UE's choice of rank.
  return request;
}

// The file holds a codec's name, the payload's bits, and then h_dl, h_ul and the precoder.
void CheckGoldenVectors(Link& link, const std::string& path) {
  std::ifstream file(path);
  std::string codec, expected_bits, bits;
  Values h_dl(kSubbands * kUeAntennas * kPorts), h_ul = h_dl, expected(kSubbands * kPorts);
  file >> codec >> expected_bits;
  for (Values* values : {&h_dl, &h_ul, &expected})
    for (auto& value : *values) file >> value;
  Require(!file.fail(), "cannot read " + path);

  auto response = link.RunFeedback(MakeRequest(codec), h_dl, h_ul);
  const std::string& bytes = response.payload().data();
  for (unsigned bit = 0; bit < response.bits(); ++bit)  // The most significant bit comes first.
    bits += (bytes[bit / 8] >> (7 - bit % 8) & 1) ? '1' : '0';
  Require(bits == expected_bits, "the payload must be " + expected_bits + ", got " + bits);
  Values precoder = ReadTensor(response.precoder());
  for (size_t i = 0; i < expected.size(); ++i)
    Require(std::abs(precoder.at(i) - expected[i]) < 1e-3,
            "the precoder differs from the golden one at index " + std::to_string(i));
  std::cout << "Golden vectors: payload " << bits << " and precoder match\n";
}

// Returns the channel of three paths to a UE at 30 km/h. Downlink and uplink share the paths and
// the physical arrays, but not the paths' phases.
Values MakeChannel(unsigned user, bool uplink, double seconds = 0) {
  std::mt19937 engine(user);
  auto uniform = [&] { return engine() / 4294967296.0; };
  const double ratio = uplink ? 2.48 / 2.60 : 1;  // Of this carrier to the downlink's.
  const double distance_wavelengths = seconds * (30 / 3.6) / (3e8 / 2.60e9);
  Values h(kSubbands * kUeAntennas * kPorts);
  for (double amplitude : {1e-6, 6e-7, 3e-7}) {
    double bs_sine = 1.6 * uniform() - 0.8;
    double ue_sine = 2 * uniform() - 1;
    double delay_s = 400e-9 * uniform();
    double phases[] = {uniform(), uniform()};
    double doppler = distance_wavelengths * (2 * uniform() - 1);
    for (size_t i = 0; i < h.size(); ++i) {
      double port = i % kPorts;
      double antenna = i / kPorts % kUeAntennas;
      double hz = 720e3 * (int(i / (kPorts * kUeAntennas)) - 6);
      double cycles = ratio * ((port * bs_sine + antenna * ue_sine) / 2 + doppler) - hz * delay_s;
      h[i] += std::polar(amplitude, 2 * std::numbers::pi * (phases[uplink] + cycles));
    }
  }
  return h;
}

// Returns |H W|² / |H|², which is at most 1. W is applied without conjugation.
double ComputePowerFraction(const Values& h, const pb::Tensor& precoder) {
  const Values w = ReadTensor(precoder);
  const unsigned layers = precoder.shape(3);
  double captured = 0, total = 0;
  for (auto value : h) total += std::norm(value);
  for (unsigned row = 0; row < kSubbands * kUeAntennas; ++row)
    for (unsigned layer = 0; layer < layers; ++layer) {
      std::complex<double> effective;
      for (unsigned port = 0; port < kPorts; ++port)
        effective += h[row * kPorts + port] * w.at((row / kUeAntennas * kPorts + port) * layers + layer);
      captured += std::norm(effective);
    }
  return captured / total;
}

void CheckGain(Link& link, const std::string& rank) {
  double fraction = 0;
  for (unsigned user = 0; user < kUsers; ++user) {
    Values h_dl = MakeChannel(user, false);
    auto response = link.RunFeedback(MakeRequest("pathcode-24", rank), h_dl, MakeChannel(user, true));
    fraction += ComputePowerFraction(h_dl, response.precoder()) / kUsers;
  }
  double gain_db = 10 * std::log10(fraction * kPorts);
  std::cout << "Beamforming gain: " << gain_db << " dB, of at most 15.05\n";
  Require(gain_db > 13, "the gain must exceed 13 dB, got " + std::to_string(gain_db));
}

// A report every 5 ms, which the BS uses one period later. Each user has a stream.
void FollowUsers(Link& link, const std::string& rank, unsigned ahead) {
  constexpr unsigned kPeriods = 12;
  std::random_device random;
  double fraction = 0, layers = 0, cqi = 0;
  for (unsigned user = 0; user < kUsers; ++user) {
    pb::ReportRequest request = MakeRequest("pursuit-60", rank);
    for (int byte = 0; byte < 16; ++byte) request.mutable_stream()->mutable_id()->push_back(random());
    request.mutable_stream()->set_ahead(ahead);
    pb::ReportResponse response;
    for (unsigned period = 0; period < kPeriods; ++period)
      response = link.RunFeedback(request, MakeChannel(user, false, period * 5e-3), {});
    fraction += ComputePowerFraction(MakeChannel(user, false, kPeriods * 5e-3), response.precoder());
    layers += response.rank(0);
    cqi += response.cqi(0);
  }
  std::cout << "30 km/h, " << ahead << " ahead: rank " << layers / kUsers << ", CQI " << cqi / kUsers
            << ", gain " << 10 * std::log10(fraction / kUsers * kPorts) << " dB\n";
}

int main(int argc, char** argv) try {
  Require(argc > 1, "usage: client GOLDEN_FILE [UE [BS [RANK]]]");
  Link link(argc > 2 ? argv[2] : "127.0.0.1:50051",
            argc > 3 ? argv[3] : "127.0.0.1:50052");
  const std::string rank = argc > 4 ? argv[4] : "1";
  CheckGoldenVectors(link, argv[1]);
  CheckGain(link, rank);
  for (unsigned ahead : {0, 1}) FollowUsers(link, rank, ahead);
} catch (const std::exception& error) {
  std::cerr << "Error: " << error.what() << '\n';
  return 1;
}
