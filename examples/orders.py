"""A saga inside an asyncio service: each request reserves stock, charges a card and books a courier, or does none."""

import asyncio
from dataclasses import dataclass, field

from backout import Retry, Script, backoff, run_async


@dataclass(frozen=True)
class Order:
    item: str
    address: str


@dataclass
class Backend:
    """Stands in for three remote services. Holds and charges are keyed, so repeating a call is harmless."""

    holds: dict[str, str] = field(default_factory=dict)
    charges: set[str] = field(default_factory=set)

    async def reserve(self, key: str, item: str) -> str:
        await asyncio.sleep(0.01)
        self.holds[key] = item
        return key

    async def release(self, key: str) -> None:
        self.holds.pop(key, None)

    async def charge(self, key: str) -> str:
        await asyncio.sleep(0.01)
        self.charges.add(key)
        return key

    async def refund(self, key: str) -> None:
        self.charges.discard(key)

    async def book_courier(self, address: str) -> str:
        if address == "the moon":
            raise LookupError(f"no courier goes to {address}")
        await asyncio.sleep(60 if address == "a slow town" else 0.01)
        return f"parcel for {address}"


async def serve(backend: Backend) -> asyncio.Server:
    # The backend reaches the steps by closure. One script serves every request.
    checkout = (
        Script[Order]("checkout")
        .add_phase("Secure", parallel=True)
        .add_step(
            "reserve stock",
            lambda s: backend.reserve(s.idempotency_key, s.input.item),
            provides="hold",
            rollback=lambda r: backend.release(r.output),
            cleanup=lambda c: backend.release(c.idempotency_key),
        )
        .add_step(
            "charge card",
            lambda s: backend.charge(s.idempotency_key),
            provides="charge",
            timeout=5,
            retry=Retry(3, delay=backoff(0.1, jitter=0.5)),
            cleanup=lambda c: backend.refund(c.idempotency_key),
            rollback=lambda r: backend.refund(r.output),
        )
        .add_phase("Ship")
        .add_step("book courier", lambda s: backend.book_courier(s.input.address), provides="parcel")
    )

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        item, _, address = (await reader.readline()).decode().strip().partition(" to ")
        try:
            # When the request's deadline passes, the run unwinds before the TimeoutError arrives here.
            async with asyncio.timeout(2):
                result = await run_async(checkout, Order(item, address))
            reply = f"booked: {result.ctx['parcel']}" if result.ok else f"refused: {result.error}"
        except TimeoutError:
            reply = "timed out"
        writer.write(reply.encode())
        writer.close()
        await writer.wait_closed()

    return await asyncio.start_server(handle, "127.0.0.1", 0)


async def request(port: int, line: str) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{line}\n".encode())
    reply = (await reader.read()).decode()
    writer.close()
    return f"{line} -> {reply}"


async def main() -> None:
    backend = Backend()
    async with await serve(backend) as server:
        port = server.sockets[0].getsockname()[1]
        orders = ["lamp to the harbour", "desk to the moon", "rug to a slow town"]
        print(*await asyncio.gather(*(request(port, order) for order in orders)), sep="\n")
    print(f"still held: {list(backend.holds.values())}, charges: {len(backend.charges)}")


if __name__ == "__main__":
    asyncio.run(main())
