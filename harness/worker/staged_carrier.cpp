#include "harness/worker/staged_carrier.hpp"

namespace moe {

TransferGroup StagedCarrier::exchange(const TransferGroup& group) const {
  const std::optional<Message> reply =
      supervisor_.send(encode(group)) ? supervisor_.receive() : std::nullopt;
  if (!reply) throw CommunicationError(Status::kCrash, "the supervisor is gone");
  return decode_group(*reply);
}

void StagedCarrier::submit(const std::vector<BoundTransfer>& group) {
  TransferGroup outgoing;
  for (const BoundTransfer& bound : group) {
    Transfer& transfer = outgoing.emplace_back(bound.transfer);
    if (transfer.kind == Transfer::Kind::kReceive) continue;
    device_.start_download(transfer.payload.emplace(transfer.dtype, Shape{transfer.count}).bytes(),
                           bound.from);
  }
  device_.synchronize();
  const TransferGroup incoming = exchange(outgoing);
  for (size_t i = 0; i < group.size(); ++i) {
    if (const std::optional<Tensor>& payload = incoming[i].payload) {
      device_.start_upload(group[i].to, payload->bytes());
    }
  }
  device_.synchronize();
}

}  // namespace moe
