from ninja import NinjaAPI

api = NinjaAPI(version="1")


@api.get("/store")
def store(request):
    return {"domain": request.store.domain}
